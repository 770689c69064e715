"""What a tokenizer's templates say about its tokens, and the encoders that are built from them."""

from __future__ import annotations

import json
from collections.abc import Collection, Mapping
from copy import copy
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any
from weakref import WeakKeyDictionary

from .chat_encoder import ChatEncoder
from .chat_history import TurnFinder
from .chat_probes import list_markup, probe
from .chat_profile import TemplateProfile
from .chat_rules import EncodeCodes
from .chat_template import compile_template
from .chat_values import dump_json
from .plain_text import ESCAPE, check_text
from .tokenization_base import FamilyMixin, Reserved

_MAX_PASSED_TEMPLATES = 8


@lru_cache(maxsize=16)
def _probe(
    template: str, named: str, added: frozenset[str], special: frozenset[str], stops: frozenset[str]
) -> TemplateProfile:
    """`named` has variables such as `bos_token`, as JSON."""
    check_text(template.replace(ESCAPE[0], ""))  # A template may write the marks.
    markup = list_markup(added)
    return probe(compile_template(template, markup | special), json.loads(named), markup, stops)


@dataclass
class Compiled:
    """What is made from a tokenizer's templates, each when it is first needed."""

    encoder: ChatEncoder | None = None
    template: Any = None  # A copy of the one that `encoder` was made from.
    stop_ids: list[int] | None = None
    passed: dict[str, ChatEncoder] = field(default_factory=dict)  # By the template's text.
    turn_finders: dict[TemplateProfile, TurnFinder] = field(default_factory=dict)


# Beside the tokenizer, not on it, to stay out of its pickles and fingerprints.
_COMPILED: WeakKeyDictionary[Any, Compiled] = WeakKeyDictionary()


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

    def _forget_vocabulary(self) -> None:
        super()._forget_vocabulary()
        _COMPILED.pop(self, None)

    @property
    def _compiled(self) -> Compiled:
        return _COMPILED.get(self) or _COMPILED.setdefault(self, Compiled())

    @property
    def chat_encoder(self) -> ChatEncoder:
        """The separate steps of encoding, for jobs that handle each row's errors themselves."""
        compiled = _COMPILED.get(self)
        if compiled and compiled.encoder:
            if compiled.template == self.chat_template:
                return compiled.encoder
            self._forget_vocabulary()  # One of its named templates was changed in place.
        if not (profiles := self._probe_templates(self.chat_template)):
            raise ValueError("this tokenizer has no chat template; assign one to `chat_template`")
        compiled = self._compiled
        compiled.template = copy(self.chat_template)
        compiled.encoder = ChatEncoder(profiles, self.vocabulary, self._get_code_encoder())
        return compiled.encoder

    @property
    def stop_token_ids(self) -> list[int]:
        """The ids that end a reply or a call. Pass them to `generate` as `eos_token_id`."""
        compiled = self._compiled
        if compiled.stop_ids is None:
            compiled.stop_ids = list(self._require_tokens(self._name_stop_tokens()).values())
        return compiled.stop_ids.copy()

    def _name_stop_tokens(self) -> list[str]:
        others = self._list_configured_stops()
        eos = self.special_tokens_map.get("eos_token")
        if eos in self.added_tokens_encoder:
            others.append(eos)
        own = []
        for profile in self._probe_templates(self.chat_template).values():
            for token in profile.turns.stop_tokens:
                # Generation must go on past a token that also ends the reasoning of a reply.
                if token not in profile.reasoning.ends or not others:
                    own.append(token)
        return [*own, *others]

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
        passed = self._compiled.passed
        if (encoder := passed.get(template)) is None:
            profiles = self._probe_templates(template)
            vocabulary = self.vocabulary
            reserved = self._list_reserved(profiles["default"])
            if reserved != (vocabulary.control_tokens, vocabulary.marker_tokens):
                vocabulary = self._open_vocabulary(*reserved)
                vocabulary.cache = self.vocabulary.cache
            if len(passed) >= _MAX_PASSED_TEMPLATES:
                passed.clear()
            encoder = ChatEncoder(profiles, vocabulary, self._get_code_encoder())
            passed[template] = encoder
        return encoder

    def _list_escaped(self) -> frozenset[str]:
        passed = self._compiled.passed.values()
        return super()._list_escaped().union(*(each.vocabulary.packed_tokens for each in passed))

    def _get_turn_finder(self, has_tools: bool = False) -> TurnFinder:
        profile = self.chat_encoder.get_profile(has_tools)
        finders = self._compiled.turn_finders
        if profile not in finders:
            finders[profile] = TurnFinder(profile, self.vocabulary, self.stop_token_ids)
        return finders[profile]

    def _probe_templates(self, template: Any) -> dict[str, TemplateProfile]:
        texts = template if isinstance(template, Mapping) else {"default": template}
        named = dump_json(self.special_tokens_map, "the special tokens")
        added = frozenset(self.added_tokens_encoder)
        special = self._list_claimable(self._list_special())
        stops = frozenset(self._list_configured_stops())
        return {
            name: _probe(text, named, added, special, stops) for name, text in texts.items() if text
        }

    def _list_claimable(self, special: Collection[str]) -> frozenset[str]:
        """The tokens that are reserved whatever a template writes."""
        stops = set(self._list_configured_stops()).difference(special)
        if stops:  # Listing thousands of added tokens takes a while.
            stops &= self.added_tokens_encoder.keys()
        return frozenset((*special, *self._name_markers(), *list_markup(stops)))

    def _list_reserved(self, *passed: TemplateProfile) -> Reserved:
        """The one place that decides which tokens are control tokens, and which are markers."""
        added = self.added_tokens_encoder
        named_markers = {token: added[token] for token in self._name_markers() if token in added}
        profiles = [*self._probe_templates(self.chat_template).values(), *passed]
        control = self._list_special()
        for profile in profiles:
            stops = list_markup(profile.configured_stops.intersection(added))
            control |= self._require_tokens(sorted(profile.turns.delimiters | stops))
        control = {token: i for token, i in control.items() if token not in named_markers}
        written = sorted(token for profile in profiles for token in profile.written_tokens)
        markers = self._require_tokens(token for token in written if token not in control)
        return Reserved(control, named_markers | markers)

    def _name_markers(self) -> list[str]:
        return list(self.marker_tokens)

    def _get_code_encoder(self) -> EncodeCodes | None:
        return None

    def _name_control_tokens(self) -> tuple[str, ...]:
        return ()
