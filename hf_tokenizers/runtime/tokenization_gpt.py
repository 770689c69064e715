"""ChatML on a SentencePiece model, run by sentencepiece itself or by an exact conversion."""

from __future__ import annotations

import re
from collections.abc import Collection
from dataclasses import replace
from importlib import import_module
from pathlib import Path
from typing import Any, ClassVar

from transformers import AddedToken, PreTrainedTokenizer

from .chat_format import ChatFormat
from .engines import add_tokens_to_file
from .plain_text import ESCAPE
from .text_encoder import TextEncoder, pack
from .tokenization_base import SENTENCEPIECE_FILE, FastBackend, write_files
from .tokenization_chat import FormatMixin
from .vocabulary import TokenBytes, Vocabulary, piece_bytes

MODEL_FILE = "sentencepiece.model"
VOCAB_FILES = {"vocab_file": MODEL_FILE, "tokenizer_file": "tokenizer.json"}


def open_model(model: bytes, control_pieces: Collection[str] = ()) -> Any:
    """A processor that never matches `control_pieces`, as it would user-defined symbols."""
    # Imported by name, so that the fast class loads where sentencepiece is not installed.
    if control_pieces:
        proto = import_module("sentencepiece.sentencepiece_model_pb2").ModelProto.FromString(model)
        for piece in proto.pieces:
            if piece.piece in control_pieces and piece.type in (piece.NORMAL, piece.USER_DEFINED):
                piece.type = piece.CONTROL
        model = proto.SerializeToString()
    return import_module("sentencepiece").SentencePieceProcessor(model_proto=model)


class GPTMixin(FormatMixin):
    """What the slow and the fast class share. The two turn tokens are given by their ids."""

    family = "gpt"
    vocab_files_names = VOCAB_FILES
    default_format = ChatFormat(
        turn_start="<|im_start|>",
        turn_end="<|im_end|>",
        separate_content=True,
        roles=None,
        stop_tokens=("</s>",),
        strip_response=True,
    )
    default_special_tokens: ClassVar = {
        "unk_token": "<unk>",
        "pad_token": "<unk>",
        "bos_token": "<s>",
        "eos_token": "</s>",
    }

    def __init__(
        self, vocab_file: Any = None, im_start_id: int = 3, im_end_id: int = 4, **kwargs: Any
    ) -> None:
        self.im_start_id = im_start_id
        self.im_end_id = im_end_id
        # Held in memory, so that a save is whole even after the source folder is gone.
        self._files: dict[str, bytes] = {}
        if vocab_file:
            model = Path(vocab_file).read_bytes()
            self._files = {MODEL_FILE: model, SENTENCEPIECE_FILE: model}
        self._read_files(kwargs)
        super().__init__(im_start_id=im_start_id, im_end_id=im_end_id, **kwargs)

    def _read_files(self, kwargs: dict[str, Any]) -> None:
        """Take what the class needs from the files, before transformers' own `__init__`."""

    def _describe_pipeline(self) -> dict[str, Any]:
        drops_spaces = self._normalize("a  a") == self._normalize("a a")
        return super()._describe_pipeline() | {"content_prefix": " ", "drops_spaces": drops_spaces}

    def _matches_as_written(self, token: str) -> bool:
        return True  # The normaliser would put its dummy prefix in front of the token's spelling.

    def _adapt_format(self, chat_format: ChatFormat) -> ChatFormat:
        ids = [self.im_start_id, self.im_end_id]
        if ids[0] == ids[1] or not all(type(i) is int and 0 <= i < len(self) for i in ids):
            raise ValueError(
                f"im_start_id and im_end_id must be two of the vocabulary's ids: {ids}"
            )
        start, end = self.convert_ids_to_tokens(ids)
        return replace(chat_format, turn_start=start, turn_end=end)

    @classmethod
    def _name_auto_classes(cls, has_tokenizer_json: bool) -> list[str]:
        if cls.__module__ != __name__:
            return super()._name_auto_classes(has_tokenizer_json)
        if has_tokenizer_json:
            return ["GPTTokenizer", "GPTTokenizerFast"]
        return ["GPTTokenizer", "GPTTokenizer"]

    def save_vocabulary(
        self, save_directory: Any, filename_prefix: str | None = None
    ) -> tuple[str, ...]:
        return write_files(save_directory, self._files, filename_prefix)


class GPTTokenizerFast(GPTMixin, FastBackend):
    """Runs the model's exact conversion to a `tokenizer.json`."""

    def _normalize(self, text: str) -> str:
        return self._get_pipeline().normalize(text)

    def _save_pretrained(
        self, save_directory: Any, file_names: tuple[str, ...], *args: Any, **kwargs: Any
    ) -> tuple[str, ...]:
        file_names += self.save_vocabulary(save_directory, kwargs.get("filename_prefix"))
        return super()._save_pretrained(save_directory, file_names, *args, **kwargs)


class GPTTokenizer(GPTMixin, PreTrainedTokenizer):
    """Runs the model on sentencepiece itself."""

    def _read_files(self, kwargs: dict[str, Any]) -> None:
        if MODEL_FILE not in self._files:
            raise ValueError(f"GPTTokenizer needs vocab_file, the path of a {MODEL_FILE}")
        if converted := kwargs.pop("tokenizer_file", None):
            self._files["tokenizer.json"] = Path(converted).read_bytes()
        model = open_model(self._files[MODEL_FILE])
        markers = (self.im_start_id, self.im_end_id)
        self._control_pieces = [
            model.id_to_piece(i)
            for i in range(model.get_piece_size())
            if i in markers or model.is_control(i) or model.is_unknown(i)
        ]
        self.sp_model = open_model(self._files[MODEL_FILE], self._control_pieces)
        added = kwargs["added_tokens_decoder"] = dict(kwargs.get("added_tokens_decoder", {}))
        for piece in self._control_pieces:
            token = AddedToken(piece, special=True, normalized=False)
            added.setdefault(model.piece_to_id(piece), token)

    def _normalize(self, text: str) -> str:
        return self.sp_model.normalize(text)

    def _reads_marks(self) -> bool:
        return ESCAPE.encode() in self._files.get("tokenizer.json", b"")

    @property
    def vocab_size(self) -> int:
        return self.sp_model.get_piece_size()

    def get_vocab(self) -> dict[str, int]:
        pieces = self.sp_model.id_to_piece(list(range(self.vocab_size)))
        return {piece: i for i, piece in enumerate(pieces)} | self.added_tokens_encoder

    def _add_tokens(self, new_tokens: list[Any], special_tokens: bool = False) -> int:
        count = super()._add_tokens(new_tokens, special_tokens)
        if self._is_loaded and "tokenizer.json" in self._files:  # A save must hold them there too.
            tokens = [token for _, token in sorted(self.added_tokens_decoder.items())]
            converted = add_tokens_to_file(self._files["tokenizer.json"], tokens)
            self._files = {**self._files, "tokenizer.json": converted}
        return count

    def _tokenize(self, text: str, **kwargs: Any) -> list[str]:
        return self.sp_model.id_to_piece(self.sp_model.encode(text.replace(ESCAPE, "")))

    def _convert_token_to_id(self, token: str) -> int:
        return self.sp_model.piece_to_id(token)

    def _convert_id_to_token(self, index: int) -> str:
        return self.sp_model.id_to_piece(index)

    def convert_tokens_to_string(self, tokens: list[str]) -> str:
        text = b"".join(map(piece_bytes, tokens)).decode(errors="replace")
        if self.sp_model.normalize("a") == "\u2581a":  # The model puts a space before each text.
            return text.removeprefix(" ")
        return text

    def _decode(self, token_ids: Any, *args: Any, **kwargs: Any) -> str:
        kwargs["spaces_between_special_tokens"] = False  # As the fast class does.
        return super()._decode(token_ids, *args, **kwargs)

    def _find_token(self, token: str) -> int | None:
        token_id = self._convert_token_to_id_with_added_voc(token)
        if self.convert_ids_to_tokens(token_id) != token:
            return None
        return token_id

    def _open_vocabulary(self, control: dict[str, int], markers: dict[str, int]) -> Vocabulary:
        reserved = control | markers
        model = open_model(self._files[MODEL_FILE], reserved)
        added = {t: i for t, i in self.added_tokens_encoder.items() if t not in reserved}
        for token in map(self.added_tokens_decoder.__getitem__, added.values()):
            if token.lstrip or token.rstrip or token.single_word:
                raise ValueError(f"chats need the fast class to honour the flags of {token!r}")
        spellings = "|".join(map(re.escape, sorted(added, key=len, reverse=True)))
        pieces = {token_id: token for token, token_id in self.get_vocab().items()}

        def encode(text: str) -> bytes:
            if not added:
                return pack(model.encode(text))
            ids: list[int] = []
            for part in re.split(f"({spellings})", text):
                if part in added:
                    ids.append(added[part])
                else:
                    ids += model.encode(part)
            return pack(ids)

        def look_up(token_id: int) -> bytes | None:
            if token_id not in pieces:
                return None
            return piece_bytes(pieces[token_id])

        encoder = TextEncoder(lambda texts: list(map(encode, texts)))
        return Vocabulary(control, markers, encoder, TokenBytes(look_up))
