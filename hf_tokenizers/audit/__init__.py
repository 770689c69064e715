"""What stock transformers gets wrong with a repo's tokenizer, found by trying small chats on it."""

from .findings import Finding
from .report import Audit
from .run import audit_repo

__all__ = ["Audit", "Finding", "audit_repo"]
