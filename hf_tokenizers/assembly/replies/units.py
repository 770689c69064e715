"""A template's own text, compared a word, tag or token at a time."""

from collections.abc import Iterable

import regex

from ...runtime.sequences import find_shared_start

_TAG = r"</?[^<>\n]{1,40}>"


def split_spaces(text: str) -> tuple[str, str, str]:
    """The leading whitespace, the rest, and the trailing whitespace."""
    if not text.strip():
        return text, "", ""
    return text.partition(text.strip())


class Units:
    """Splits text so that a comparison never ends inside a token: `<think>` and `</think>` have
    nothing in common. A unit is a token, a tag, a word, or any other single character."""

    def __init__(self, tokens: Iterable[str]) -> None:
        longest_first = sorted(tokens, key=len, reverse=True)
        token = "|".join(map(regex.escape, longest_first)) or "(?!)"
        self._token = regex.compile(token)
        self._unit = regex.compile(rf"{token}|{_TAG}|\w+|.", regex.DOTALL)

    def split(self, text: str) -> list[str]:
        return self._unit.findall(text)

    def first(self, text: str) -> str:
        """The first unit that is not whitespace, or "" if there is none."""
        return "".join(self.split(text.strip())[:1])

    def last(self, text: str) -> str:
        """The last unit that is not whitespace, or "" if there is none."""
        return "".join(self.split(text.strip())[-1:])

    def find_tokens(self, text: str) -> list[str]:
        return self._token.findall(text)

    def is_markup(self, unit: str) -> bool:
        """Whether a unit is a token or a tag."""
        return bool(self._token.search(unit) or regex.fullmatch(_TAG, unit))

    def has_markup(self, text: str) -> bool:
        return any(map(self.is_markup, self.split(text)))

    def common_prefix(self, *texts: str) -> str:
        return "".join(find_shared_start([self.split(text) for text in texts]))

    def common_suffix(self, *texts: str) -> str:
        return "".join(reversed(find_shared_start([self.split(text)[::-1] for text in texts])))

    def from_last_markup(self, text: str) -> str:
        """The end of `text` from its last token or tag on, or all of it if it has neither."""
        units = self.split(text)
        start = max((at for at, unit in enumerate(units) if self.is_markup(unit)), default=0)
        return "".join(units[start:])
