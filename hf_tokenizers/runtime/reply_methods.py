"""The methods that read what a model generated."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from .chat_responses import ResponseStream, decode, find_stop, for_each_row
from .template_host import TemplateMixin


class ReplyMixin(TemplateMixin):
    @property
    def _strips_replies(self) -> bool:
        return False

    def decode_response(self, token_ids: Any, *, prompt_length: int | None = None) -> Any:
        """The text of a reply up to its first stop id, or a list of them for a batch."""
        table, strip = self.vocabulary.token_bytes, self._strips_replies

        def read(ids: list[int], start: int, end: int) -> str:
            text = decode(table, ids, start, end)
            return text.strip() if strip else text

        return self._read_replies(read, token_ids, prompt_length)

    def get_finish_reason(self, token_ids: Any, *, prompt_length: int | None = None) -> Any:
        """`"stop"` if the reply holds a stop id, else `"length"`."""
        return self._read_replies(
            lambda ids, _, end: "stop" if end < len(ids) else "length", token_ids, prompt_length
        )

    def stream_response(self) -> ResponseStream:
        return ResponseStream(
            self.vocabulary.token_bytes, self.stop_token_ids, self._strips_replies
        )

    def _read_replies(
        self, read: Callable[[list[int], int, int], Any], token_ids: Any, prompt_length: int | None
    ) -> Any:
        turns = self._get_turn_finder()

        def read_row(ids: list[int], start: int) -> Any:
            if prompt_length is None:
                turns.refuse_prompt(ids)
            return read(ids, start, find_stop(ids, turns.stop_ids, start))

        return for_each_row(read_row, token_ids, prompt_length)
