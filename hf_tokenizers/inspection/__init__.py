"""A row of data, token by token, for a terminal, a browser or a notebook."""

from .rows import inspect_chat, inspect_file
from .view import Inspection

__all__ = ["Inspection", "inspect_chat", "inspect_file"]
