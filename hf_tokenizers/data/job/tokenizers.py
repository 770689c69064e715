"""The job's tokenizer: loaded once in each process, and proved to be the same in all."""

import hashlib
import json
import threading
from typing import Any

from ...loading import load
from .workers import limit_threads

_loaded: dict[str, Any] = {}  # This process's latest tokenizer, by fingerprint.
_loading = threading.Lock()


def open_tokenizer(repo: str) -> tuple[Any, str]:
    """Load a tokenizer for this process and its forks. Also gives a hash of what decides ids."""
    tokenizer = load(repo)
    settings = [
        tokenizer.family,
        tokenizer.chat_format and tokenizer.chat_format.to_dict(),
        tokenizer.chat_template,
        tokenizer.special_tokens_map,
        getattr(tokenizer, "stop_token_ids", None),
        dict(tokenizer.vocabulary.control_tokens),
    ]
    digest = hashlib.sha256(json.dumps(settings, sort_keys=True, default=str).encode())
    if tokenizer.is_fast:
        digest.update(tokenizer.backend_tokenizer.to_str().encode())
    else:
        digest.update(tokenizer.sp_model.serialized_model_proto())
    _loaded.clear()
    _loaded[digest.hexdigest()] = tokenizer
    return tokenizer, digest.hexdigest()


def get_tokenizer(repo: str, fingerprint: str) -> Any:
    with _loading:
        if fingerprint not in _loaded:
            limit_threads()
            if open_tokenizer(repo)[1] != fingerprint:
                raise ValueError(f"a worker found another tokenizer at {repo}.")
        return _loaded[fingerprint]


def get_reply_role(tokenizer: Any) -> str:
    return tokenizer.chat_format.reply_role if tokenizer.chat_format else "assistant"


def takes_blocks(tokenizer: Any) -> bool:
    return hasattr(tokenizer, "pack_blocks")
