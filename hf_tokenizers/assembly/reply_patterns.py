"""A template's own text, compared and turned into patterns a word, tag or token at a time."""

from collections.abc import Collection, Iterable
from os.path import commonprefix

import regex

_TAG = r"</?[^<>\n]{1,40}>"


def escape(text: str) -> str:
    return regex.escape(text, literal_spaces=True)


def any_of(patterns: Iterable[str]) -> str:
    return f"(?:{'|'.join(dict.fromkeys(patterns)) or '(?!)'})"


def up_to(spaces: str) -> str:
    """Matches the whitespace that a template writes beside a text, or less of it. Any more is the
    text's own."""
    return "".join(f"{escape(space)}?" for space in spaces)


def split_spaces(text: str) -> tuple[str, str, str]:
    """The leading whitespace, the rest, and the trailing whitespace."""
    before, core, after = text.partition(text.strip()) if text.strip() else (text, "", "")
    return before, core, after


def delimiter(text: str) -> str:
    before, core, after = split_spaces(text)
    return up_to(before) + escape(core) + up_to(after)


class Units:
    """Splits text so that a comparison never ends inside a token: `<think>` and `</think>` have
    nothing in common."""

    def __init__(self, tokens: Collection[str]) -> None:
        self.tokens = sorted(tokens, key=len, reverse=True)
        self._token = regex.compile(any_of(map(escape, self.tokens)))
        self._unit = regex.compile(rf"{self._token.pattern}|{_TAG}|\w+|.", regex.DOTALL)

    def split(self, text: str) -> list[str]:
        return self._unit.findall(text)

    def find_tokens(self, text: str) -> list[str]:
        return self._token.findall(text)

    def is_markup(self, unit: str) -> bool:
        return bool(self._token.search(unit) or regex.fullmatch(_TAG, unit))

    def common_prefix(self, *texts: str) -> str:
        return "".join(commonprefix([self.split(text) for text in texts]))

    def common_suffix(self, *texts: str) -> str:
        return "".join(reversed(commonprefix([self.split(text)[::-1] for text in texts])))

    def from_last_markup(self, text: str) -> str:
        """The end of `text` from its last token or tag on, or all of it if it has neither."""
        units = self.split(text)
        start = max((at for at, unit in enumerate(units) if self.is_markup(unit)), default=0)
        return "".join(units[start:])

    def loose(self, text: str) -> str:
        """Matches `text` with any whitespace between its units, and any number for its numbers,
        which count calls."""
        units = [unit for unit in self.split(text) if not unit.isspace()]
        return r"\s*+".join(r"\d+" if unit.isdigit() else escape(unit) for unit in units)
