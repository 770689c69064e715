"""Fish Speech S2: chats whose messages hold text and audio codes."""

from __future__ import annotations

import re
import weakref
from collections.abc import Callable, Iterable, Mapping
from typing import Any, ClassVar

import numpy as np

from .chat_conversation import Ending, name_message
from .chat_format import ChatFormat
from .chat_methods import make_request
from .chat_rows import Chat, join_rows
from .plain_text import ChatError
from .text_encoder import unpack
from .tokenization_base import FastBackend
from .tokenization_chat import FormatMixin
from .vocabulary import IGNORED

SPEAK = "convert the provided text to speech"
# Text spells these around a pronunciation, so they match in it like any added word.
PHONEME_TOKENS = ("<|phoneme_start|>", "<|phoneme_end|>")


class FishTokenizerFast(FormatMixin, FastBackend):
    """Each code of the first codebook has a token. The other codebooks travel in a matrix."""

    family = "fish"
    default_format = ChatFormat(
        turn_start="<|im_start|>",
        turn_end="<|im_end|>",
        separator="\n",
        separate_content=True,
        modalities=("voice", "text", "interleave"),
    )
    default_special_tokens: ClassVar = {"pad_token": "<|pad|>", "eos_token": "<|endoftext|>"}

    def __init__(
        self,
        *args: Any,
        semantic_count: int = 4096,
        num_codebooks: int = 10,
        codebook_size: int = 1024,
        **kwargs: Any,
    ) -> None:
        sizes = {
            "semantic_count": semantic_count,
            "num_codebooks": num_codebooks,
            "codebook_size": codebook_size,
        }
        for name, size in sizes.items():
            if type(size) is not int or not 0 < size <= 1 << 20:
                raise ValueError(f"{name} must be an integer from 1 to {1 << 20}, not {size!r}")
            setattr(self, name, size)
        super().__init__(*args, **sizes, **kwargs)
        ids = self._require_tokens(self._name_semantic_tokens())
        self.semantic_begin_id = ids["<|semantic:0|>"]
        self.semantic_end_id = self.semantic_begin_id + semantic_count - 1
        for expected, (token, token_id) in enumerate(ids.items(), self.semantic_begin_id):
            if token_id != expected:
                raise ValueError(
                    f"{token} has id {token_id}, not {expected}; the semantic tokens must be in "
                    "order and without gaps"
                )

    @property
    def vocab_size(self) -> int:
        """The highest id plus one, so that it covers the semantic tokens."""
        return len(self)

    def get_token_id(self, token: str) -> int:
        """A token's id, or an error where `convert_tokens_to_ids` would quietly give another.

        >>> tokenizer.get_token_id("<|semantic:0|>") == tokenizer.semantic_begin_id
        True
        """
        return self._require_tokens([token])[token]

    def convert_codes_to_ids(self, codes: Any) -> list[int]:
        """The ids of first-codebook codes, given alone or as the first row of a matrix.

        >>> [i - tokenizer.semantic_begin_id for i in tokenizer.convert_codes_to_ids([3, 5])]
        [3, 5]
        """
        codes = _as_integers(codes)
        if codes.ndim == 1:
            codes = codes[None]
        return unpack(self._encode_codes(codes))

    def convert_ids_to_codes(self, token_ids: Any) -> list[int]:
        """The codes that audio ids stand for. Any other id is an error, not a wrong code.

        >>> tokenizer.convert_ids_to_codes([tokenizer.semantic_begin_id + 3])
        [3]
        """
        ids = _as_integers(token_ids)
        if (others := ids[~self._is_audio(ids)]).size:
            raise ValueError(f"id {others[0]} is not an audio code; decode_codes leaves those out")
        return (ids - self.semantic_begin_id).tolist()

    def build_speech_messages(
        self, text: str, references: Iterable[Any] = ()
    ) -> list[dict[str, Any]]:
        """The prompt that speaks `text`, in the voices of `(transcript, codes)` references.

        The model was trained on one exact wording of its instructions, which this writes.

        >>> tokenizer.build_speech_messages("Hi")[0]
        {'role': 'system', 'content': 'convert the provided text to speech'}
        """
        transcripts = []
        voices = []
        for number, reference in enumerate(references):
            try:
                transcript, codes = _read_reference(reference)
                voices.append(self._check_codes(codes, whole=True))
            except ChatError as error:
                raise error.at(f"reference {number + 1}") from None
            if not re.search(r"<\|speaker:\d+\|>", transcript):
                transcript = f"<|speaker:{number}|>{transcript}"
            transcripts.append(transcript)
        system: Any = SPEAK
        if voices:
            opening = f"{SPEAK} reference to the following:\n\nText:\n"
            texts = (opening, "\n".join(transcripts), "\n\nSpeech:\n")
            system = [{"type": "text", "text": part} for part in texts]
            system.append({"type": "codes", "codes": np.concatenate(voices, axis=1)})
        return [{"role": "system", "content": system}, {"role": "user", "content": text}]

    def build_code_matrix(
        self,
        messages: Any,
        add_generation_prompt: bool | None = None,
        *,
        modality: str | None = None,
        max_length: int | None = None,
        return_labels: bool = False,
        train_on: str = "assistant",
    ) -> Any:
        """The model's input, shape (codebooks + 1, length), or that and its unshifted labels.

        By default it ends with the generation prompt, unless labels are asked for.

        >>> len(tokenizer.build_code_matrix(chat[:1]))
        11
        """
        prompts = (not return_labels) if add_generation_prompt is None else add_generation_prompt
        ending: Ending = "prompt" if prompts else "closed"
        request = make_request(ending, train_on if return_labels else None, modality=modality)
        row = self._encode_one(messages, request, max_length)
        ids, id_labels, _ = join_rows([row])
        audio = self._is_audio(ids)
        matrix = np.zeros((self.num_codebooks + 1, len(ids)), np.int64)
        matrix[0] = ids
        matrix[1:, audio] = self.collect_codes(row.chat)
        if not return_labels:
            return matrix
        labels = np.where((id_labels != IGNORED) & audio, matrix, IGNORED)
        labels[0] = id_labels
        return matrix, labels

    def collect_codes(self, chat: Chat) -> Any:
        """Every codebook of the audio in a planned chat, joined in time."""
        spans, conversation = [np.zeros((self.num_codebooks, 0), np.int64)], chat.conversation
        for message, index in zip(conversation.messages, conversation.indices, strict=True):
            if isinstance(parts := message.get("content"), list):
                try:
                    spans += [
                        self._check_codes(p["codes"], True) for p in parts if p["type"] == "codes"
                    ]
                except ChatError as error:
                    raise error.at(name_message(index)) from None
        return np.concatenate(spans, axis=1)

    def decode_codes(self, generated: Any, *, prompt_length: int | None = None) -> Any:
        """A reply's audio: shape (n,) from ids, or (codebooks, n) from a generated matrix.

        Text and the stop token are left out, so that the result can go to the codec.

        >>> tokenizer.decode_codes(tokenizer.convert_codes_to_ids([3, 5]))
        array([3, 5])
        """
        values = _as_integers(generated)
        if values.ndim != 1 and values.shape[:-1] != (self.num_codebooks + 1,):
            raise ValueError(
                f"expected one sequence of ids or a matrix of {self.num_codebooks + 1} rows, "
                f"not shape {values.shape}"
            )
        ids = values if values.ndim == 1 else values[0]
        reply = self._read_replies(lambda _, start, end: slice(start, end), ids, prompt_length)
        audio = self._is_audio(ids[reply])
        if values.ndim == 1:
            return ids[reply][audio] - self.semantic_begin_id
        return values[1:, reply][:, audio]

    def _is_audio(self, ids: Any) -> Any:
        return (ids >= self.semantic_begin_id) & (ids <= self.semantic_end_id)

    def _check_codes(self, codes: Any, whole: bool = False) -> Any:
        """The codes as an array: of every codebook if `whole`, and otherwise of the first few."""
        codes = _as_integers(codes)
        rows = self.num_codebooks
        fewest = rows if whole else 1
        if codes.ndim != 2 or not fewest <= len(codes) <= rows:
            raise ChatError(f"codes must have shape ({rows}, n), not {codes.shape}", "bad codes")
        sizes = np.array([self.semantic_count] + [self.codebook_size] * (len(codes) - 1))
        outside = np.argwhere((codes < 0) | (codes >= sizes[:, None]))
        if len(outside):
            row, column = outside[0]
            raise ChatError(
                f"code {codes[row, column]} at codebook {row}, frame {column} is outside "
                f"0 to {sizes[row] - 1}",
                "bad codes",
            )
        return codes

    def _encode_codes(self, codes: Any) -> bytes:
        return (self._check_codes(codes)[0] + self.semantic_begin_id).astype(np.int32).tobytes()

    def _get_code_encoder(self) -> Callable[[Any], bytes]:
        # A bound method would keep this tokenizer alive from its own cache.
        tokenizer = weakref.proxy(self)
        return lambda codes: tokenizer._encode_codes(codes)

    def _list_special(self) -> dict[str, int]:
        return {t: i for t, i in super()._list_special().items() if t not in PHONEME_TOKENS}

    def _name_semantic_tokens(self) -> list[str]:
        return [f"<|semantic:{code}|>" for code in range(self.semantic_count)]

    def _name_control_tokens(self) -> tuple[str, ...]:
        return (*super()._name_control_tokens(), *self._name_semantic_tokens())


def _read_reference(reference: Any) -> tuple[str, Any]:
    """A transcript and its codes, from a pair or from a dict with `text` and `codes`."""
    if isinstance(reference, Mapping):
        reference = reference.get("text"), reference.get("codes")
    is_pair = isinstance(reference, (list, tuple)) and len(reference) == 2
    if not (is_pair and isinstance(reference[0], str)):
        raise ChatError("it must be a transcript and its codes")
    return reference[0], reference[1]


def _as_integers(values: Any) -> Any:
    """An int64 array, from lists, an array or a tensor on any device."""
    if hasattr(values, "cpu"):
        values = values.cpu()
    try:
        array = np.asarray(values)
    except ValueError:
        raise ChatError("the rows of codes differ in length", "bad codes") from None
    if array.size and array.dtype.kind not in "iu":
        raise ChatError(f"codes and ids must be integers, not {array.dtype}", "bad codes")
    return array.astype(np.int64)
