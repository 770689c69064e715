"""A repo as stock transformers loads and runs it, with none of the repo's own code."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby, product
from pathlib import Path
from typing import Any

from transformers import AutoTokenizer, PreTrainedTokenizerBase

from ..assembly.sources import find_source
from ..assembly.stock_budget import apply_stock_template, raise_if_too_costly
from ..assembly.tokenizer_files import CONFIG, TOKENIZER_JSON, read_json
from ..terminal import count
from .chats import Chat
from .forms import FORM_PAIRS, Form
from .probes import ARGUMENTS, EXCHANGE, QUESTION, REPLY, TOOL_CALL
from .reference import Reference
from .repo_files import RepoFiles, read_repo_files

_FEWEST_TOKENS = 10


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
            raise_if_too_costly(error)
            self.reference_problem = str(error)
            return None

    @property
    def stop_ids(self) -> set[int]:
        """The generation config's. Without one, servers stop at the tokenizer's EOS."""
        stored = self.files.stop_ids
        return {self.tokenizer.eos_token_id} - {None} if stored is None else set(stored)

    @cached_property
    def control_tokens(self) -> Mapping[str, int]:
        """Without our encoder's verdict, the tokens that the repo itself calls special."""
        if self.reference:
            return self.reference.control_tokens
        added = self.tokenizer.added_tokens_decoder
        return {token.content: token_id for token_id, token in added.items() if token.special}

    @property
    def marker_tokens(self) -> Mapping[str, int]:
        return self.reference.marker_tokens if self.reference else {}

    @cached_property
    def tokens_not_in_file(self) -> dict[str, int]:
        """The tokens that transformers adds, because a config or the class names them."""
        file, added = self.files.tokenizer, self.tokenizer.get_added_vocab()
        return {t: i for t, i in added.items() if file and file.token_to_id(t) is None}

    def may_read(self, variable: str) -> bool:
        """A template cannot read what it does not name, which saves a rendering to find out."""
        return variable in str(self.tokenizer.chat_template)

    @property
    def may_read_clock(self) -> bool:
        return self.may_read("strftime_now")

    def forget(self) -> None:
        """Start on a new chat. Until then results are kept, since many checks need the same."""
        self._renderings.clear()
        self._ids.clear()

    def render(self, chat: Chat, template: str | None = None) -> Rendering:
        if (key := (chat.key, template)) not in self._renderings:
            try:
                rendering = Rendering(self._apply(chat, tokenize=False, chat_template=template))
                rendering.text.encode()  # No tokenizer takes a lone surrogate.
            except Exception as error:  # A template can raise anything.
                raise_if_too_costly(error)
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
        token = self.tokenizer.convert_ids_to_tokens(token_id) or "a token that does not exist"
        return f"{token} (id {token_id})"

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
        return apply_stock_template(self.tokenizer, chat.messages, **options)


def _load(
    name: str, folder: Path, hub_id: str | None, revision: str | None
) -> PreTrainedTokenizerBase:
    try:
        # By id where there is one: transformers picks some repos' classes by their names.
        tokenizer = AutoTokenizer.from_pretrained(
            hub_id or folder, revision=revision, trust_remote_code=False
        )
    except Exception as error:  # `tokenizers` raises nothing narrower.
        for file in (CONFIG, TOKENIZER_JSON):
            read_json(folder / file)  # Says what the file holds, if that is the cause.
        reason = " ".join(str(error).split())
        if "trust_remote_code" in reason:  # Its advice is for an option that the audit lacks.
            reason = "it needs the repo's own code, which the audit never runs"
        raise ValueError(
            f"stock transformers cannot load a tokenizer from {name}, so there is nothing to "
            f"audit: {reason}"
        ) from error
    # Many classes make up a vocabulary of a few special tokens when their files are missing.
    if len(tokenizer) - len(tokenizer.added_tokens_decoder) < _FEWEST_TOKENS:
        raise ValueError(
            f"{name} has no vocabulary: stock transformers loads it with no error, as "
            f"{count(len(tokenizer), 'token')}, and loses any text. Restore its {TOKENIZER_JSON}"
        )
    return tokenizer
