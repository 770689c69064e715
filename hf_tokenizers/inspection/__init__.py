"""A conversation or a page of blocks, token by token, for a terminal, a browser or a notebook."""

from .layout import inspect_chat, inspect_file
from .view import Inspection

__all__ = ["Inspection", "inspect_chat", "inspect_file"]
