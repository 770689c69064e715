"""What every family shares: a private view of its vocabulary, and a save that loads anywhere."""

from __future__ import annotations

import json
import sys
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple
from weakref import WeakKeyDictionary

from transformers import AddedToken, PreTrainedTokenizerFast

from .engines import Pipeline, clear_call_settings, open_pipeline
from .plain_text import CUT, ESCAPE
from .repo_code import collect_code
from .vocabulary import Vocabulary, open_vocabulary

if TYPE_CHECKING:
    from transformers import PreTrainedTokenizerBase as Host
else:
    Host = object

# Engines and caches live here, not on the tokenizer, to stay out of its pickles and fingerprints.
_VOCABULARIES: WeakKeyDictionary[Any, Vocabulary] = WeakKeyDictionary()
# Keys that describe one load on one machine, or that only one version of transformers can read.
_UNPORTABLE = ("backend", "is_local", "local_files_only", "tokenizer_file", "vocab_file")
_FLAGS = ("content", "single_word", "lstrip", "rstrip", "normalized", "special")
SENTENCEPIECE_FILE = "tokenizer.model"  # llama.cpp's converter looks for no other name.


class Reserved(NamedTuple):
    """The tokens that text does not simply match, each with its id."""

    control: dict[str, int]
    markers: dict[str, int]


class FamilyMixin(Host):
    """The base of every tokenizer class here, slow or fast."""

    family: ClassVar[str]
    default_special_tokens: ClassVar[dict[str, str]] = {}
    model_input_names = ["input_ids", "attention_mask"]  # noqa: RUF012

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        cls._auto_class = None  # A user's subclass is published only if they register it.

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        kwargs.setdefault("tokenizer_family", self.family)
        kwargs.setdefault("clean_up_tokenization_spaces", False)
        borrowed = kwargs.pop("borrowed_pieces", {})
        self._is_loaded = False
        super().__init__(*args, **kwargs)
        self._is_loaded = True
        for name, token in (self.default_special_tokens | borrowed).items():
            if name in kwargs:
                continue
            if name in borrowed or self._find_token(token) is not None:
                setattr(self, name, token)

    @property
    def vocabulary(self) -> Vocabulary:
        """The text encoder and byte table, made on first use and again after `add_tokens`."""
        vocabulary = _VOCABULARIES.get(self)
        if vocabulary is None:
            vocabulary = self._open_vocabulary(*self._list_reserved())
            _VOCABULARIES[self] = vocabulary
        return vocabulary

    def _forget_vocabulary(self) -> None:
        _VOCABULARIES.pop(self, None)

    def _list_escaped(self) -> frozenset[str]:
        """The tokens that may stand, escaped, in text that this tokenizer rendered."""
        return frozenset(self.vocabulary.packed_tokens)

    def _list_special(self) -> dict[str, int]:
        added = self.added_tokens_decoder.items()
        special = {token.content: token_id for token_id, token in added if token.special}
        return special | self._require_tokens(self._name_control_tokens())

    def _list_reserved(self) -> Reserved:
        return Reserved(self._list_special(), {})

    def _require_tokens(self, tokens: Iterable[str]) -> dict[str, int]:
        """The id of each token, or an error for one that the vocabulary lacks."""
        ids = {}
        for token in tokens:
            if (token_id := self._find_token(token)) is None:
                raise ValueError(
                    f"the vocabulary has no token {token!r}, which {type(self).__name__} needs; "
                    "check that the source and the family belong together"
                )
            ids[token] = token_id
        return ids

    def _add_tokens(self, new_tokens: list[Any], special_tokens: bool = False) -> int:
        if self._is_loaded:
            control, markers = self._list_reserved()
            reserved = control | markers
            added = self.added_tokens_decoder
            new_tokens = [  # Adding a control token again would make it an ordinary one.
                added.get(reserved.get(str(token))) or self._prepare_token(token, special_tokens)
                for token in new_tokens
            ]
        count = super()._add_tokens(new_tokens, special_tokens=special_tokens)
        self._forget_vocabulary()
        return count

    def _prepare_token(self, token: Any, special: bool) -> Any:
        """The escape mark works only on tokens that are matched before normalising."""
        flags: dict[str, Any] = {"content": token}
        if not isinstance(token, str):
            flags = _describe_token(token)
        special = special or bool(flags.get("special"))
        if special and self._is_ordinary(flags["content"]):
            raise ValueError(
                f"{flags['content']!r} is ordinary text, so it cannot be a special token; choose a "
                "name such as <|name|>, or to pad with it, assign it to pad_token"
            )
        if special or self._matches_as_written(flags["content"]):
            return AddedToken(**{**flags, "special": special, "normalized": False})
        return token

    def _is_ordinary(self, text: str) -> bool:
        """Whether plain text is encoded as this piece, so that it cannot be kept from it."""
        if len(text) == 1:
            return True
        if text in self.added_tokens_encoder:
            return False
        token_id = self._find_token(text)
        return token_id is not None and self.vocabulary.spells(text, token_id)

    def _matches_as_written(self, token: str) -> bool:
        """Whether a token that is not special must still be matched before normalising."""
        return False

    def describe_added_tokens(self) -> dict[str, Any]:
        """The config's `added_tokens_decoder`."""
        added = sorted(self.added_tokens_decoder.items())
        return {str(token_id): _describe_token(token) for token_id, token in added}

    @classmethod
    def describe_code(cls, has_tokenizer_json: bool) -> tuple[dict[str, Any], dict[str, bytes]]:
        """The config keys and the files that make a repo load as this class, and as a plain fast
        tokenizer where its code is not trusted."""
        published: Any = next(
            base
            for base in cls.__mro__
            if vars(base).get("_auto_class") or base.__module__.rpartition(".")[0] == __package__
        )
        entry = Path(sys.modules[published.__module__].__file__ or "")
        slots = published._name_auto_classes(has_tokenizer_json)
        keys = {
            "tokenizer_class": "PreTrainedTokenizerFast" if has_tokenizer_json else slots[0],
            "auto_map": {"AutoTokenizer": [f"{entry.stem}.{name}" for name in slots]},
        }
        return keys, collect_code(entry)

    @classmethod
    def _name_auto_classes(cls, has_tokenizer_json: bool) -> list[str]:
        return [cls.__name__, cls.__name__]  # transformers 4 fails on an empty slot.

    def _is_generated(self, template: Any) -> bool:
        """Whether this is the template that was written from a built-in format, unedited."""
        return False

    def _save_pretrained(
        self, save_directory: Any, file_names: tuple[str, ...], *args: Any, **kwargs: Any
    ) -> tuple[str, ...]:
        # This hook runs after the config is written and before anything is uploaded.
        saved = super()._save_pretrained(save_directory, file_names, *args, **kwargs)
        config_file = Path(file_names[0])
        keys, code = self.describe_code(any(name.endswith("tokenizer.json") for name in saved))
        config = self._make_portable(json.loads(config_file.read_bytes()) | keys)
        config_file.write_bytes(f"{json.dumps(config, indent=2, ensure_ascii=False)}\n".encode())
        kept = [name for name in saved if Path(name).exists()]
        return (*kept, *write_files(save_directory, code))

    def _make_portable(self, config: dict[str, Any]) -> dict[str, Any]:
        """A saved config in the form that transformers 4 and 5, JavaScript and llama.cpp read."""
        config = {key: value for key, value in config.items() if key not in _UNPORTABLE}
        if isinstance(config.get("extra_special_tokens"), list):
            config["additional_special_tokens"] = config.pop("extra_special_tokens")
        if named := config.pop("model_specific_special_tokens", None):
            config["extra_special_tokens"] = named
        if self._is_generated(self.chat_template):
            config["chat_template"] = self.chat_template  # JavaScript looks nowhere else.
        # A pad token may be a piece such as "!". Loading would make it special, and change ids.
        special = self._list_special() | self._list_reserved().control
        for name, token in self.special_tokens_map.items():
            if isinstance(token, str) and token not in special:
                config.pop(name, None)
                config.setdefault("borrowed_pieces", {})[name] = token
        # llama.cpp adds a BOS unless this key says no, and transformers 5 drops the key.
        if self.chat_format and self.bos_token_id not in self.encode(""):
            config["add_bos_token"] = False
        if self.is_fast and not self.num_special_tokens_to_add():
            config["add_bos_token"] = False
        config["model_input_names"] = self.model_input_names
        config["added_tokens_decoder"] = self.describe_added_tokens()
        return config


class FastBackend(FamilyMixin, PreTrainedTokenizerFast):
    """A family's tokenizer on a `tokenizer.json`."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        # Held in memory, so that a save is whole even after the source folder is gone.
        self._sentencepiece = None
        file = Path(kwargs.get("vocab_file") or "")
        if file.name == SENTENCEPIECE_FILE:
            self._sentencepiece = file.read_bytes()
        super().__init__(*args, **kwargs)

    @classmethod
    def convert_to_native_format(cls, trust_remote_code: bool = False, **kwargs: Any) -> Any:
        # Otherwise transformers 5 drops the merges and normaliser of any class with an __init__.
        return super().convert_to_native_format(trust_remote_code=True, **kwargs)

    def _find_token(self, token: str) -> int | None:
        """A token's id, or None where transformers would give that of the unknown token."""
        token_id = self.convert_tokens_to_ids(token)
        if token_id is not None and token_id == self.unk_token_id and token != self.unk_token:
            return None
        return token_id

    def _get_pipeline(self) -> Pipeline:
        return open_pipeline(self.backend_tokenizer)

    def _open_vocabulary(self, control: dict[str, int], markers: dict[str, int]) -> Vocabulary:
        return open_vocabulary(self._get_pipeline(), control, markers)

    def _reads_marks(self) -> bool:
        return self._get_pipeline().reads_marks

    def _encode_plus(self, *args: Any, **kwargs: Any) -> Any:
        return super(FastBackend, self._reading_marks(args, kwargs))._encode_plus(*args, **kwargs)

    def _batch_encode_plus(self, *args: Any, **kwargs: Any) -> Any:  # transformers 4 alone.
        return super(FastBackend, self._reading_marks(args, kwargs))._batch_encode_plus(
            *args, **kwargs
        )

    def _reading_marks(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """For text that we rendered with marks in it: a twin whose backend knows them. Our own
        backend stays the vendor's, so that it is saved unchanged."""
        if not _holds_mark([*args, *kwargs.values()]):
            return self
        escaped = self._list_escaped()
        escapes_own_tokens = len(escaped) == len(self.vocabulary.packed_tokens)
        if escapes_own_tokens and self._is_generated(self.chat_template):
            return self  # The build has given a built-in format's backend those steps.
        readers = self.vocabulary.mark_readers
        if escaped not in readers:
            readers[escaped] = self._get_pipeline().open_mark_reader(escaped)
        twin = object.__new__(type(self))
        twin.__dict__.update(vars(self), _tokenizer=readers[escaped])
        _VOCABULARIES[twin] = self.vocabulary
        return twin

    def _save_pretrained(
        self, save_directory: Any, file_names: tuple[str, ...], *args: Any, **kwargs: Any
    ) -> tuple[str, ...]:
        # The last call's settings stick to the backend, and would be saved as the file's own.
        clear_call_settings(self.backend_tokenizer)
        if self._sentencepiece:
            files = {SENTENCEPIECE_FILE: self._sentencepiece}
            file_names += write_files(save_directory, files, kwargs.get("filename_prefix"))
        return super()._save_pretrained(save_directory, file_names, *args, **kwargs)


def write_files(
    folder: str | Path, files: Mapping[str, bytes], prefix: str | None = None
) -> tuple[str, ...]:
    """Write each file, with transformers' `filename_prefix` before its name. Returns the paths."""
    paths = []
    for name, content in files.items():
        if prefix:
            name = f"{prefix}-{name}"
        path = Path(folder, name)
        path.write_bytes(content)
        paths.append(str(path))
    return tuple(paths)


def _describe_token(token: AddedToken) -> dict[str, Any]:
    return {flag: getattr(token, flag) for flag in _FLAGS}


def _holds_mark(value: Any) -> bool:
    """Whether an argument of `encode`, a text or a batch of them, holds ESCAPE or CUT."""
    if isinstance(value, str):
        return ESCAPE[0] in value and (ESCAPE in value or CUT in value)
    return isinstance(value, (list, tuple)) and any(map(_holds_mark, value))
