"""Generated ids as the text that a reply's parser reads.

A token such as `<tool_call>` opens a call only if the model sampled its id. Where the model spelled
it out of ordinary tokens, `MARK` goes inside the spelling, so that no delimiter matches there.
"""

from __future__ import annotations

from codecs import utf_8_decode
from collections.abc import Sequence
from itertools import groupby

import regex
from transformers import PreTrainedTokenizerBase

from .chat_responses import unknown_id
from .vocabulary import TokenBytes

# Decoded UTF-8 never holds a lone surrogate, so a model can forge neither of these.
MARK = "\ud800"
END = "\ud801"  # Follows the last character of a reply.


def unmark(text: str) -> str:
    """The text as the model wrote it."""
    return text.replace(MARK, "").replace(END, "")


class ReplyTokens:
    """What all the replies of one tokenizer share. It keeps no reference to the tokenizer."""

    def __init__(
        self, tokenizer: PreTrainedTokenizerBase, table: TokenBytes, delimiters: Sequence[str]
    ) -> None:
        """`delimiters` are the added tokens that a parser looks for."""
        vocabulary = tokenizer.vocabulary
        reserved = {**vocabulary.control_tokens, **vocabulary.marker_tokens}
        reserved.pop(tokenizer.pad_token, None)  # Padding stands for no text.
        reserved.update(zip(delimiters, tokenizer.convert_tokens_to_ids(delimiters), strict=True))
        self.table = table
        self.spellings: dict[int, str] = {token_id: token for token, token_id in reserved.items()}
        # The shortest first: a mark in it also breaks any token that starts with it.
        escaped = [regex.escape(token) for token in sorted(delimiters, key=len)]
        self.delimiters = regex.compile("|".join(escaped) or "(?!)")
        self.starts = frozenset(token[0] for token in delimiters)
        self.longest = max(map(len, delimiters), default=0)


class ReplyText:
    """Decodes one reply. The result does not depend on how the ids are split over calls."""

    def __init__(self, tokens: ReplyTokens, position: int = 0) -> None:
        self.position = position  # Of the next id, for errors.
        self._tokens = tokens
        self._unfinished = b""  # The first bytes of a character.
        self._recent = ""  # The last few characters, if they may start a token's spelling.

    def is_settled(self) -> bool:
        """Whether the next id's text is independent of those before it."""
        return not (self._recent or self._unfinished)

    def decode(self, ids: list[int]) -> str:
        """The text that these ids add, up to the last whole character."""
        try:
            text = self._decode(ids)
        except KeyError as error:
            raise unknown_id(error.args[0], self.position + ids.index(error.args[0])) from None
        self.position += len(ids)
        return text

    def flush(self) -> str:
        """End a run of ordinary tokens. An unfinished character becomes U+FFFD."""
        text = self._unfinished.decode(errors="replace")
        self._unfinished = b""
        self._recent = ""
        return text

    def _decode(self, ids: list[int]) -> str:
        spellings = self._tokens.spellings
        pieces = []
        for is_reserved, run in groupby(ids, spellings.__contains__):
            if is_reserved:
                pieces.append(self.flush())
                pieces.extend(map(spellings.__getitem__, run))
            else:
                data = self._unfinished + b"".join(map(self._tokens.table.__getitem__, run))
                text, used = utf_8_decode(data, "replace", False)
                self._unfinished = data[used:]
                pieces.append(self._mark(text))
        return "".join(pieces)

    def _mark(self, text: str) -> str:
        """The mark goes before a spelling's last character, so that nothing is held back."""
        tokens = self._tokens
        if not self._recent and tokens.starts.isdisjoint(text):
            return text
        seen = len(self._recent)
        text = self._recent + text
        self._recent = text[-tokens.longest :]
        if tokens.starts.isdisjoint(self._recent):
            self._recent = ""
        matches = tokens.delimiters.finditer(text, overlapped=True)
        cuts = sorted({match.end() - 1 for match in matches if match.end() > seen})
        bounds = zip([seen, *cuts], [*cuts, None], strict=True)
        return MARK.join(text[start:end] for start, end in bounds)
