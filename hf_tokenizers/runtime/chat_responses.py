"""Generated ids back to text, whole or as a stream."""

from __future__ import annotations

import operator
from codecs import utf_8_decode
from collections.abc import Callable, Collection, Sequence
from typing import Any, TypeVar

from .vocabulary import TokenBytes

Result = TypeVar("Result")


def for_each_row(
    read: Callable[[list[int], int], Result], token_ids: Any, prompt_length: int | None
) -> Result | list[Result]:
    """Call `read(ids, start)` on one sequence, or on each row of a batch."""
    ids = as_ids(token_ids)
    if ids and (isinstance(ids[0], (list, tuple)) or getattr(ids[0], "ndim", False)):
        return [read(row, _check_start(row, prompt_length)) for row in map(as_ids, ids)]
    return read(ids, _check_start(ids, prompt_length))


def as_ids(token_ids: Any) -> list[Any]:
    ids = token_ids.tolist() if hasattr(token_ids, "tolist") else token_ids
    if not isinstance(ids, (list, tuple, range)):
        raise TypeError(f"token ids must be a list, array or tensor, not {type(ids).__name__}")
    if ids and isinstance(ids[0], (float, str)):
        raise TypeError(f"token ids must be integers, not {type(ids[0]).__name__}")
    return ids if type(ids) is list else list(ids)


def _check_start(ids: list[int], prompt_length: int | None) -> int:
    if prompt_length is not None and not 0 <= operator.index(prompt_length) <= len(ids):
        raise ValueError(f"prompt_length is {prompt_length}, but there are {len(ids)} ids")
    return prompt_length or 0


def find_stop(ids: list[int], stop_ids: Collection[int], start: int = 0) -> int:
    """The position of the first stop id, or the length if there is none."""
    end = len(ids)
    for stop_id in stop_ids:
        try:
            end = ids.index(stop_id, start, end)
        except ValueError:
            continue
    return end


def decode(table: TokenBytes, ids: Sequence[int], start: int, end: int) -> str:
    try:
        return b"".join(map(table.__getitem__, ids[start:end])).decode(errors="replace")
    except KeyError as error:
        raise _unknown_id(error.args[0], ids.index(error.args[0], start)) from None


def _unknown_id(token_id: int, position: int) -> ValueError:
    return ValueError(
        f"id {token_id} at position {position} is not in the vocabulary; check that the model "
        "and the tokenizer belong together"
    )


class ResponseStream:
    """The text of `decode_response`, a token at a time. Held back are only the bytes of an
    unfinished character and, where the format strips replies, trailing whitespace."""

    def __init__(self, table: TokenBytes, stop_ids: Collection[int], strip: bool) -> None:
        self.finish_reason: str | None = None
        self._table, self._stop_ids, self._strip = table, frozenset(stop_ids), strip
        self._position = 0
        self._bytes = b""
        self._spaces: list[str] | None = None  # None until the first visible character.

    def feed(self, token_id: int) -> str:
        if self.finish_reason:
            return ""
        token_id = operator.index(token_id)
        if token_id in self._stop_ids:
            return self._close("stop")
        try:
            data = self._bytes + self._table[token_id]
        except KeyError:
            raise _unknown_id(token_id, self._position) from None
        self._position += 1
        text, used = utf_8_decode(data, "replace", False)
        self._bytes = data[used:]
        return self._hold_spaces(text) if self._strip else text

    def finish(self) -> str:
        return "" if self.finish_reason else self._close("length")

    def _close(self, reason: str) -> str:
        self.finish_reason = reason
        text = self._bytes.decode(errors="replace")
        return self._hold_spaces(text) if self._strip else text

    def _hold_spaces(self, text: str) -> str:
        held, visible = self._spaces, text.rstrip()
        if not visible:
            if held is not None:
                held.append(text)
            return ""
        self._spaces = [text[len(visible) :]]
        return visible.lstrip() if held is None else "".join(held) + visible
