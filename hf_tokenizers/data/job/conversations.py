"""What chats, pairs and KTO rows share: the way from a row through the chat encoder."""

from collections.abc import Sequence
from dataclasses import replace
from datetime import datetime
from itertools import islice
from typing import Any

import pyarrow as pa

from ...runtime.chat_conversation import Message, Request
from ...runtime.chat_encoder import ChatEncoder
from ...runtime.chat_rows import Chat
from ...runtime.chat_rows import Row as Encoded
from ...runtime.plain_text import ChatError
from ..reading import Row
from ..reading.rows import list_message_texts
from .encoders import Entry, RowEncoder
from .options import Options
from .report import Counts
from .token_uses import TokenUses


class ConversationEncoder[Result](RowEncoder):
    """Plans each row, encodes a whole piece's texts in one call of the engine, then fits each."""

    def __init__(self, tokenizer: Any, options: Options, date: str, counts: Counts) -> None:
        super().__init__(tokenizer, options, date, counts)
        self.encoder: ChatEncoder = tokenizer.chat_encoder
        if unknown := sorted(options.template_options.keys() - self.encoder.options):
            known = sorted(self.encoder.options - tokenizer.special_tokens_map.keys())
            raise ValueError(
                f"--option: the chat template has no option {unknown[0]!r}. "
                f"It reads: {', '.join(known) or 'none'}."
            )
        self._request = Request(
            train_on=options.train_on,
            options=options.template_options or None,
            drop=frozenset(options.drop),
            allowed_special=frozenset(options.allowed_special),
            now=datetime.fromisoformat(date),
        )
        self.uses = TokenUses(counts, self.encoder.vocabulary.cache)
        templates = (profile.template for profile in self.encoder.profiles.values())
        self._read_keys = set(Message.__annotations__) - {"name"}
        self._read_keys.update(options.drop, *(template.keys for template in templates))
        self._unread_keys: set[str] = set()

    def plan(self, row: Row, conversation: Any, request: Request) -> list[Chat]:
        raise NotImplementedError

    def fit(self, row: Row, encoded: list[Encoded]) -> Sequence[Result]:
        """A row's output rows, which this also counts."""
        raise NotImplementedError

    def make_table(self, results: list[Result]) -> pa.Table:
        raise NotImplementedError

    def encode(self, entries: list[Entry]) -> pa.Table | None:
        planned, results = [], list[Result]()
        for entry in entries:
            try:
                planned.append((entry, self.plan(entry.row, *self.prepare(entry.row))))
            except ChatError as error:
                entry.reject(error)
        encoded = iter(self.encoder.encode([chat for _, chats in planned for chat in chats]))
        for entry, chats in planned:
            try:
                results += self.fit(entry.row, list(islice(encoded, len(chats))))
                self.counts.rows_with_control_strings += self._look_over(chats)
            except ChatError as error:
                entry.reject(error)
        self.counts.add_unread(keys=self._unread_keys)
        self._unread_keys.clear()
        self.uses.forget_layouts()
        return self.make_table(results) if results else None

    def prepare(self, row: Row) -> tuple[Any, Request]:
        if row.settings or row.chat_template_kwargs:
            row = replace(row, chat_template_kwargs=self._choose_options(row))
        is_bare = row.tools is row.documents is row.chat_template_kwargs is None
        if not isinstance(row.system, str):
            return row.messages if is_bare else row.conversation, self._request
        # Given apart, so that an error numbers the messages as the file does.
        conversation = {**row.conversation, "messages": (row.messages or [])[1:]}
        return conversation, replace(self._request, system=row.system)

    def _choose_options(self, row: Row) -> dict[str, Any]:
        settings, known = row.settings or {}, self.encoder.options
        if unread := [name for name in settings.keys() - known if settings[name]]:
            self.counts.add_unread(columns=unread)
        options = {name: value for name, value in settings.items() if name in known}
        options |= row.chat_template_kwargs or {}
        return {name: value for name, value in options.items() if name not in self.options.drop}

    def _look_over(self, chats: list[Chat]) -> bool:
        """Note the keys that nothing read, and tell whether any text spells a control token."""
        found, occur_in = False, self.control_strings.occur_in
        for chat in chats:
            for message in chat.conversation.messages:
                if len(message) == 2 and type(text := message.get("content")) is str:
                    found = found or occur_in(text)
                else:
                    found = found or occur_in("".join(list_message_texts(message)))
                    self._unread_keys.update(message.keys() - self._read_keys)
        return found
