"""What a tokenizer's templates say about its tokens, and the encoders that are built from them."""

from __future__ import annotations

import json
from collections.abc import Callable, Collection, Mapping
from copy import copy
from functools import lru_cache
from typing import Any

from .chat_encoding import ChatEncoder
from .chat_frames import Habits
from .chat_history import TurnFinder
from .chat_sandbox import compile_template
from .chat_values import dump_json
from .plain_text import ESCAPE, check_text
from .tokenization_base import FamilyMixin, Reserved

_MAX_PASSED_TEMPLATES = 8


@lru_cache(maxsize=16)
def _probe(template: str, special: str, added: frozenset[str], stops: frozenset[str]) -> Habits:
    check_text(template.replace(ESCAPE[0], ""))  # A template may write the marks.
    return Habits(compile_template(template), json.loads(special), added, stops)


class TemplateMixin(FamilyMixin):
    """Takes three settings from the config, each optional:

    - `stop_tokens`: the tokens or ids at which generation stops, from the generation config.
    - `marker_tokens`: tokens to treat as markers although no template of ours writes them.
    - `output_size`: the number of rows in the model's output layer.
    """

    chat_template: Any

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        self.stop_tokens: Collection[str | int] = kwargs.get("stop_tokens") or ()
        self.marker_tokens: Collection[str] = kwargs.get("marker_tokens") or ()
        self.output_size: int | None = kwargs.get("output_size")
        super().__init__(*args, **kwargs)

    def __setattr__(self, name: str, value: Any) -> None:
        changes = name in ("chat_template", "stop_tokens", "marker_tokens", "output_size")
        # A template can write any of the named special tokens.
        if (changes and value != vars(self).get(name)) or name.endswith(("_token", "_token_id")):
            self._forget_vocabulary()
        super().__setattr__(name, value)

    @property
    def chat_encoder(self) -> ChatEncoder:
        """The separate steps of encoding, for jobs that handle each row's errors themselves."""
        compiled = self.vocabulary.compiled
        encoder, template = compiled.get("chat", (None, None))
        if encoder is not None and template == self.chat_template:
            return encoder
        if encoder is not None:  # One of its named templates was changed in place.
            self._forget_vocabulary()
        if not (templates := self._probe_templates(self.chat_template)):
            raise ValueError("this tokenizer has no chat template; assign one to `chat_template`")
        encoder = ChatEncoder(templates, self.vocabulary, self._get_code_encoder())
        self.vocabulary.compiled["chat"] = encoder, copy(self.chat_template)
        return encoder

    @property
    def stop_token_ids(self) -> list[int]:
        """The ids that end a reply or a call. Pass them to `generate` as `eos_token_id`."""
        compiled = self.vocabulary.compiled
        if (ids := compiled.get("stop ids")) is None:
            ids = compiled["stop ids"] = self._require_tokens(self._name_stop_tokens()).values()
        return list(ids)

    def _name_stop_tokens(self) -> list[str]:
        templates = self._probe_templates(self.chat_template).values()
        stops = [token for habits in templates for token in habits.stop_tokens]
        eos = self.special_tokens_map.get("eos_token")
        return [*stops, *self._list_configured_stops(), *[eos] * (eos in self.added_tokens_encoder)]

    def _list_configured_stops(self) -> list[str]:
        tokens = (t if isinstance(t, str) else self._spell_id(t) for t in self.stop_tokens)
        return [token for token in tokens if token is not None]

    def _spell_id(self, token_id: int) -> str | None:
        return self.convert_ids_to_tokens(token_id) if 0 <= token_id < len(self) else None

    def _get_encoder_for(self, template: str | None) -> ChatEncoder:
        """The encoder for a template that a caller passes, by its text or its name."""
        if template is None or template == self.chat_template:
            return self.chat_encoder
        if isinstance(self.chat_template, Mapping):
            template = self.chat_template.get(template, template)
        if not isinstance(template, str):
            raise TypeError(f"chat_template must be a string, not {type(template).__name__}")
        passed = self.vocabulary.compiled.setdefault("passed", {})
        if (encoder := passed.get(template)) is None:
            templates, vocabulary = self._probe_templates(template), self.vocabulary
            reserved = self._list_reserved(templates["default"])
            if reserved != (vocabulary.control_tokens, vocabulary.marker_tokens):
                vocabulary = self._open_vocabulary(*reserved)
            if len(passed) >= _MAX_PASSED_TEMPLATES:
                passed.clear()
            encoder = passed[template] = ChatEncoder(
                templates, vocabulary, self._get_code_encoder()
            )
        return encoder

    def _list_escaped(self) -> frozenset[str]:
        passed = self.vocabulary.compiled.get("passed", {}).values()
        return super()._list_escaped().union(*(each.vocabulary.packed_tokens for each in passed))

    def _get_turn_finder(self, has_tools: bool = False) -> TurnFinder:
        habits = self.chat_encoder.get_compiler(has_tools).habits
        compiled = self.vocabulary.compiled
        if (finder := compiled.get(habits)) is None:
            finder = compiled[habits] = TurnFinder(habits, self.vocabulary, self.stop_token_ids)
        return finder

    def _probe_templates(self, template: Any) -> dict[str, Habits]:
        named = template if isinstance(template, Mapping) else {"default": template}
        special = dump_json(self.special_tokens_map, "the special tokens")
        added, stops = (
            frozenset(self.added_tokens_encoder),
            frozenset(self._list_configured_stops()),
        )
        return {name: _probe(text, special, added, stops) for name, text in named.items() if text}

    def _list_reserved(self, *passed: Habits) -> Reserved:
        """The one place that decides which tokens are control tokens, and which are markers."""
        control, added = super()._list_reserved().control, self.added_tokens_encoder
        markers = {token: added[token] for token in self._name_markers() if token in added}
        own = self._probe_templates(self.chat_template).values()
        templates = [habits for habits in (*own, *passed) if not habits.is_built_in]
        control |= {token: added[token] for habits in templates for token in habits.turn_tokens}
        control = {token: i for token, i in control.items() if token not in markers}
        written = (token for habits in templates for token in habits.written_tokens)
        return Reserved(control, markers | {t: added[t] for t in written if t not in control})

    def _name_markers(self) -> list[str]:
        return list(self.marker_tokens)

    def _get_code_encoder(self) -> Callable[[Any], bytes] | None:
        return None

    def _name_control_tokens(self) -> tuple[str, ...]:
        return ()
