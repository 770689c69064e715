"""Pulpie: HTML blocks packed into chunks for an encoder that labels each block at its SEP."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, ClassVar, NoReturn

from .chat_responses import decode, find_stop, for_each_row
from .plain_text import (
    FOREIGN_KEYS,
    MAX_CHARACTERS,
    REASONING_KEYS,
    ChatError,
    check_text,
    size_error,
)
from .text_encoder import ID_SIZE, unpack
from .tokenization_base import FastBackend

BOS, SEP, EOS = "<|begin_of_text|>", "<|sep|>", "<|end_of_text|>"


@dataclass
class Chunk:
    """One input of the model: its ids, which blocks it holds, and where each one's SEP is."""

    input_ids: list[int]
    block_indices: list[int] = field(default_factory=list)
    sep_positions: list[int] = field(default_factory=list)
    truncated: bool = False


class PulpieTokenizerFast(FastBackend):
    """It has no chat format. `pack_blocks` makes the model's inputs."""

    family = "pulpie"
    default_special_tokens: ClassVar = {"bos_token": BOS, "sep_token": SEP, "eos_token": EOS}
    chat_format = None

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._require_tokens(self._name_control_tokens())

    @property
    def stop_token_ids(self) -> list[int]:
        return list(self._require_tokens([EOS]).values())

    def encode_block(self, text: str) -> list[int]:
        """A block's ids. Unlike `encode`, it never lets the text become a SEP.

        >>> tokenizer.sep_token_id in tokenizer.encode_block("<p><|sep|></p>")
        False
        """
        return self.encode_blocks([text])[0]

    def encode_blocks(self, blocks: Iterable[str]) -> list[list[int]]:
        """Each block's ids, with no BOS, SEP or EOS. One call is faster than one for each.

        >>> tokenizer.batch_decode(tokenizer.encode_blocks(["<h1>A</h1>", "<p>B</p>"]))
        ['<h1>A</h1>', '<p>B</p>']
        """
        return list(map(unpack, self._encode_blocks(blocks)))

    def pack_blocks(self, blocks: Iterable[str], max_length: int = 8192) -> list[Chunk]:
        """Fill chunks in order: BOS, each block followed by SEP, then EOS.

        The model labels a block at its SEP, so each chunk says where those are.

        >>> tokenizer.pack_blocks(["<h1>A</h1>", "<p>B</p>"])[0].block_indices
        [0, 1]
        """
        if isinstance(max_length, bool) or not hasattr(max_length, "__index__") or max_length < 4:
            raise ValueError(f"max_length must be an integer of at least 4, not {max_length!r}")
        bos, sep, eos = map(self.vocabulary.control_tokens.__getitem__, (BOS, SEP, EOS))
        room = max_length - 3
        chunks: list[Chunk] = []
        for index, block in enumerate(self._encode_blocks(blocks)):
            length = len(block) // ID_SIZE
            if not chunks or len(chunks[-1].input_ids) + length + 2 > max_length:
                chunks.append(Chunk([bos], truncated=length > room))
            chunk = chunks[-1]
            chunk.input_ids += unpack(block[: room * ID_SIZE])
            chunk.block_indices.append(index)
            chunk.sep_positions.append(len(chunk.input_ids))
            chunk.input_ids.append(sep)
        for chunk in chunks:
            chunk.input_ids.append(eos)
        return chunks

    def build_chatml_ids(
        self,
        messages: Any,
        add_generation_prompt: bool = True,
        *,
        max_length: int | None = None,
        **chat_options: Any,
    ) -> list[int]:
        """One chunk, with each message's content as a block."""
        if any(chat_options.values()):
            self.encode_chat()
        if not isinstance(messages, Iterable):
            raise ChatError(f"messages must be a list, not {type(messages).__name__}")
        limit = 8192 if max_length is None else max_length
        chunks = self.pack_blocks([_read_block(m, n) for n, m in enumerate(messages, 1)], limit)
        if not chunks:
            raise ChatError("the conversation is empty; give at least one message", "empty")
        if len(chunks) > 1 or chunks[0].truncated:
            raise ChatError(
                f"these blocks do not fit one chunk of {limit} tokens; use pack_blocks", "too long"
            )
        return chunks[0].input_ids

    def decode_response(self, token_ids: Any, *, prompt_length: int | None = None) -> Any:
        """The blocks' text up to EOS, one block a line."""
        table = self.vocabulary.token_bytes
        control = self.vocabulary.control_tokens

        def read(ids: list[int], start: int) -> str:
            end = find_stop(ids, [control[EOS]], start)
            blocks = []
            while start < end:
                stop = min(find_stop(ids, [control[SEP]], start), end)
                if (text := decode(table, ids, start, stop)) or stop < end:
                    blocks.append(text)
                start = stop + 1
            return "\n".join(blocks)

        return for_each_row(read, token_ids, prompt_length)

    def apply_chat_template(self, *args: Any, **kwargs: Any) -> Any:
        if not (self.chat_template or kwargs.get("chat_template")):
            self.encode_chat()
        return super().apply_chat_template(*args, **kwargs)

    def encode_chat(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise ValueError("pulpie labels blocks and has no chat format; use pack_blocks")

    extend_chat = stream_response = get_finish_reason = get_dropped_messages = encode_chat

    def _encode_blocks(self, blocks: Iterable[str]) -> list[bytes]:
        if isinstance(blocks, (str, bytes, Mapping)):
            raise ChatError(f"blocks must be a list of strings, not one {type(blocks).__name__}")
        texts = list(blocks)
        size = 0
        for number, text in enumerate(texts, 1):
            try:
                if not isinstance(text, str):
                    raise ChatError(f"it must be a string, not {type(text).__name__}", "bad block")
                size += len(text)
                if size > MAX_CHARACTERS:
                    raise size_error("the page")
                if not text.isascii():
                    check_text(text)
            except ChatError as error:
                raise error.at(f"block {number}") from None
        return self.vocabulary.text_encoder.encode(texts)

    def _name_control_tokens(self) -> tuple[str, ...]:
        return BOS, SEP, EOS


def _read_block(message: Any, number: int) -> Any:
    """A message's content as one block. Whatever else it says would be lost, so is refused."""
    if not isinstance(message, Mapping) or any(map(message.get, FOREIGN_KEYS + REASONING_KEYS)):
        raise ChatError(f"message {number}: it must be a dict with only a block as `content`")
    content = message.get("content")
    if isinstance(content, list) and all(isinstance(part, Mapping) for part in content):
        for part in content:
            if part.get("type") != "text" or not isinstance(part.get("text"), str):
                raise ChatError(
                    f"message {number}: a block holds text parts only", "unsupported part"
                )
        return "".join(part["text"] for part in content)
    return content
