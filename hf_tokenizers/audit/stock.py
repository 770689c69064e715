"""A repo as stock transformers loads and runs it, with none of the repo's own code."""

import re
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby, product
from pathlib import Path
from typing import Any

from transformers import AutoTokenizer, PreTrainedTokenizerBase

from ..assembly.sources import find_source
from ..assembly.tokenizer_files import CONFIG, TOKENIZER_JSON, read_json
from .chats import Chat
from .forms import FORM_PAIRS, Form
from .probes import ARGUMENTS, EXCHANGE, QUESTION, REPLY, TOOL_CALL
from .reference import Reference
from .repo_files import RepoFiles, read_repo_files


@dataclass(frozen=True)
class Rendering:
    text: str = ""
    error: str | None = None  # What the template raised.


class StockRepo:
    def __init__(self, source: str | Path, revision: str | None = None) -> None:
        found = find_source(source, revision)
        self.name = str(source)
        self.tokenizer = _load(self.name, found.folder, found.hub_id, found.revision)
        self.reference_problem: str | None = None
        self._folder = found.folder
        self._renderings: dict[tuple[str, str | None], Rendering] = {}
        self._ids: dict[str, list[int]] = {}

    @cached_property
    def files(self) -> RepoFiles:
        return read_repo_files(self._folder)

    @cached_property
    def reference(self) -> Reference | None:
        try:
            return Reference(self._folder)
        except ValueError as error:
            self.reference_problem = str(error)
            return None

    @property
    def stop_ids(self) -> set[int]:
        """The generation config's. Without one, servers stop at the tokenizer's EOS."""
        return set(self.files.stop_ids or [self.tokenizer.eos_token_id]) - {None}

    def render_afresh(self, chat: Chat) -> Rendering:
        """Start on a new chat. Until then results are kept, since many checks need the same."""
        self._renderings.clear()
        self._ids.clear()
        return self.render(chat)

    def render(self, chat: Chat, template: str | None = None) -> Rendering:
        if (key := (chat.key, template)) not in self._renderings:
            try:
                rendering = Rendering(self._apply(chat, tokenize=False, chat_template=template))
            except Exception as error:  # A template can raise anything.
                rendering = Rendering(error=f"{type(error).__name__}: {error}")
            self._renderings[key] = rendering
        return self._renderings[key]

    def encode(self, chat: Chat) -> list[int]:
        """The ids of `apply_chat_template`, or none if the template raises."""
        return self.encode_text(self.render(chat).text)

    def encode_text(self, text: str) -> list[int]:
        if text not in self._ids:
            self._ids[text] = self.tokenizer.encode(text, add_special_tokens=False, verbose=False)
        return self._ids[text]

    def mask(self, chat: Chat) -> list[int]:
        encoded = self._apply(
            chat, return_assistant_tokens_mask=True, tokenizer_kwargs={"verbose": False}
        )
        return encoded["assistant_masks"]

    def has_generation_tags(self, chat: Chat) -> bool:
        template = self.tokenizer.get_chat_template(tools=chat.tools)
        return bool(re.search(r"\{%[-+]?\s*generation\s*[-+]?%\}", template))

    def find_added_tokens(self, text: str) -> set[str]:
        """The added tokens that a text spells."""
        return {
            token
            for start in self._added_by_start.keys() & set(text)
            for token in self._added_by_start[start]
            if token in text
        }

    @cached_property
    def _added_by_start(self) -> dict[str, list[str]]:
        tokens = sorted(token.content for token in self.tokenizer.added_tokens_decoder.values())
        return {start: list(run) for start, run in groupby(tokens, key=lambda token: token[0])}

    def spell(self, ids: list[int]) -> str:
        return self.tokenizer.decode(ids, clean_up_tokenization_spaces=False)

    def name_token(self, token_id: int) -> str:
        return f"{self.tokenizer.convert_ids_to_tokens(token_id)} (id {token_id})"

    def adapt(self, chat: Chat, but: Form | None = None) -> Chat:
        """The chat in the forms that the template reads, so that one fault hides no other."""
        for form in self.forms:
            chat = chat if form is but else form.rewrite(chat)
        return chat

    @cached_property
    def forms(self) -> tuple[Form, ...]:
        """Of each pair of forms, the one that the template reads best."""
        return max(product(*FORM_PAIRS), key=self._count_what_survives)

    def _count_what_survives(self, forms: tuple[Form, ...]) -> int:
        exchange, call = EXCHANGE, TOOL_CALL
        for form in forms:
            exchange, call = form.rewrite(exchange), form.rewrite(call)
        texts, calls = self.render(exchange).text, self.render(call).text
        has_texts = all(message["content"] in texts for message in (QUESTION, REPLY))
        has_call = ARGUMENTS["port"] in calls and str(ARGUMENTS) not in calls
        return 2 * has_texts + has_call

    def _apply(self, chat: Chat, **settings: object) -> Any:
        given = {"tools": chat.tools, "documents": chat.documents, **settings}
        options = {"add_generation_prompt": chat.is_prompt} | chat.options | given
        return self.tokenizer.apply_chat_template(chat.messages, **options)


def _load(
    name: str, folder: Path, hub_id: str | None, revision: str | None
) -> PreTrainedTokenizerBase:
    try:
        # By id where there is one: transformers picks some repos' classes by their names.
        return AutoTokenizer.from_pretrained(
            hub_id or folder, revision=revision, trust_remote_code=False
        )
    except Exception as error:  # `tokenizers` raises nothing narrower.
        for file in (CONFIG, TOKENIZER_JSON):
            read_json(folder / file)  # Says what the file holds, if that is the cause.
        reason = " ".join(str(error).split())
        raise ValueError(
            f"stock transformers cannot load a tokenizer from {name}, so there is nothing to "
            f"audit: {reason}"
        ) from error
