"""The one writer of a `ChatFormat`'s rules, as Jinja.

It writes a plain template, which our own code renders, and a published one for tools that run no
Python of ours. That one adds the checks and the marks that our code would otherwise supply.
"""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass

from .chat_format import ChatFormat
from .chat_spelling import UNCLAIMED
from .plain_text import CUT, ESCAPE, REASONING_KEYS

ELSE = "else"


def quote(text: str) -> str:
    """A Jinja expression for `text` that Python's, JavaScript's and C++'s engines read alike."""
    escapes = {"\\": "\\\\", "'": "\\'", "\n": "\\n", "\r": "\\r", "\t": "\\t"}
    literal = "'" + text.translate(str.maketrans(escapes)) + "'"
    # Some engines look for tags with a regex, inside strings too.
    split = re.sub(r"(?<=\{)(?=[{%#])|(?<=[}%#])(?=\})", "' + '", literal)
    return literal if split == literal else f"({split})"


def refuse(condition: str, reason: str, detail: str = "") -> str:
    return (
        f"{{%- if {condition} %}}{{{{ raise_exception({quote(reason)}{detail}) }}}}{{% endif -%}}"
    )


def given_but_not_in(name: str, allowed: str) -> str:
    # JavaScript's engine raises on `none in [...]`.
    return f"{name} is defined and {name} is not none and {name} not in {allowed}"


def assign(name: str, value: str) -> str:
    return f"{{%- set {name} = {value} -%}}"


def write(value: str) -> str:
    return f"{{{{- {value} -}}}}"


def block(opening: str, *lines: str) -> Iterator[str]:
    yield f"{{%- {opening} -%}}"
    yield from ("{%- else -%}" if line == ELSE else f"  {line}" for line in lines)
    yield f"{{%- end{opening.split()[0]} -%}}"


def list_strings(strings: Iterable[str]) -> str:
    return f"[{', '.join(map(quote, strings))}]"


@dataclass(frozen=True)
class TemplateWriter:
    """Writes the plain template."""

    format: ChatFormat
    control_tokens: Collection[str]

    def write(self) -> str:
        message = [*self._check(), *self._read_content(), *self._place()]
        lines = [
            *self._open(),
            *block("for message in turns", *message),
            *block("if add_generation_prompt", *self._write_prompt()),
        ]
        return "\n".join(lines)

    def _text(self, text: str) -> str:
        """A string of the format's own, which is text whatever it spells."""
        for token in sorted(self.control_tokens):
            text = text.replace(token, token[0] + ESCAPE + token[1:])
        return text

    @property
    def _after_role(self) -> str:
        return (self.format.role_end or "") + self._text(self.format.role_suffix)

    def _prepare(self) -> Iterator[str]:
        yield assign("cut", quote(CUT))
        yield assign("turns", "messages | list")

    def _as_content(self, text: str) -> str:
        """A string of the format's own, which stands in a message that is not a reply."""
        for marker in self.format.reasoning or ():
            text = text.replace(marker, marker[0] + UNCLAIMED + marker[1:])
        return self._text(text)

    def _open(self) -> Iterator[str]:
        yield from self._prepare()
        if (default := self.format.default_system) is not None:
            first = f"[{{'role': 'system', 'content': {quote(self._as_content(default))}}}]"
            yield from block("if turns[0].role != 'system'", assign("turns", f"{first} + turns"))
        yield assign("ns", "namespace(text='', system='', size=0)")
        if self.format.bos:
            yield write(quote(self.format.bos))

    def _check(self) -> Iterator[str]:
        chat_format = self.format
        yield assign("role", "message.role")
        yield assign("is_reply", f"role in {list_strings(chat_format.reply_roles)}")
        if chat_format.roles is not None:
            known = ", ".join(dict.fromkeys((*chat_format.roles, *chat_format.reply_roles)))
            unknown = f"role not in {list_strings(chat_format.roles)} and not is_reply"
            detail = f" + (role if role is string else '') + {quote(f'; use {known}')}"
            yield refuse(unknown, "This format has no role ", detail)
        if chat_format.alternate:
            yield assign("position", "loop.index0 - (1 if turns[0].role == 'system' else 0)")
            wrong = "position >= 0 and not (is_reply if position % 2 == 1 else role == 'user')"
            yield refuse(wrong, "After the system message, roles must alternate from user")
        yield self._check_modality("message.modality")
        yield assign("modality_name", "message.modality")

    def _check_modality(self, name: str) -> str:
        known = ", ".join(self.format.modalities) or "none"
        unknown = given_but_not_in(name, list_strings(self.format.modalities))
        return refuse(unknown, f"Unknown modality; this format has {known}")

    def _read_content(self) -> Iterator[str]:
        chat_format = self.format
        yield from self._get_content()
        yield assign("ns.text", "content if content is string else ''")
        part = "part.text"
        if chat_format.modalities:  # Each part is a call of its own.
            part = "(cut if ns.text and part.text else '') + part.text"
        elif chat_format.trim == "parts":
            folded = chat_format.fold_system is not None
            part = f"({'part.text if position < 0 else ' if folded else ''}part.text | trim)"
        # vLLM joins the parts with newlines, unless it finds a loop over the bare name `content`.
        parts = block(
            "for part in content", *self._add_part(assign("ns.text", f"ns.text + {part}"))
        )
        yield from block("if content is not string", *parts)
        yield assign("reasoning", " or ".join(f"message.{key}" for key in REASONING_KEYS))
        if chat_format.reasoning:
            opening, closing = chat_format.reasoning
            before, after = quote(f"{opening}\n"), quote(f"\n{closing}\n\n")
            yield from block(
                "if reasoning",
                refuse("not is_reply or reasoning is not string", "Reasoning is a reply's text"),
                assign("ns.text", f"{before} + reasoning + {after} + ns.text"),
            )
        else:
            yield refuse("reasoning", "This format has no reasoning markers")

    def _get_content(self) -> Iterator[str]:
        yield assign("content", "message.content | default('')")
        if self.format.modalities:
            speaks = "content is not string and content | selectattr('codes') | list"
            default = assign("modality_name", quote(self.format.modalities[0]))
            yield from block(f"if is_reply and not modality_name and {speaks}", default)

    def _add_part(self, add_text: str) -> Iterator[str]:
        add_codes = assign("ns.text", "ns.text + cut + part.codes + cut")
        yield from block("if part.type == 'codes'", add_codes, ELSE, self._check_part(), add_text)

    def _check_part(self) -> str:
        return refuse("part.type != 'text' or part.text is not string", "Only text parts fit here")

    def _place(self) -> Iterator[str]:
        turn = [*self._shape_text(), *self._write_turn()]
        if self.format.fold_system is None:
            yield from turn
            return
        yield from block(
            "if position < 0",
            refuse("loop.last", "A system message needs a user message after it"),
            assign("ns.system", f"ns.text + {quote(self._as_content(self.format.fold_system))}"),
            ELSE,
            *turn,
        )

    def _trim(self) -> str:
        return "ns.text | trim"

    def _shape_text(self) -> Iterator[str]:
        chat_format = self.format
        if chat_format.trim != "none":
            yield assign("ns.text", self._trim())
        if chat_format.fold_system is not None:
            yield assign("ns.text", "(ns.system if position == 0 else '') + ns.text")
        if chat_format.separate_reasoning:
            yield from self._cut_around(chat_format.reasoning or ())

    def _cut_around(self, markers: Sequence[str]) -> Iterator[str]:
        """A marker may be a token or text, and stays what it is. A search for its text would find
        the token too, so the text is first split at the tokens."""
        for marker in markers:
            text = self._as_content(marker)
            pieces = f"ns.text.split({quote(marker)})"
            pieces += f" | map('replace', {quote(text)}, {quote(CUT + text + CUT)})"
            yield assign("ns.text", f"{pieces} | join({quote(CUT + marker + CUT)})")

    def _join_content(self) -> Iterator[str]:
        """Set `joint`, which stands between a header and its text."""
        yield assign("joint", "cut" if self.format.separate_content else "''")

    def _write_turn(self) -> Iterator[str]:
        chat_format = self.format
        name = "role"
        if chat_format.rename_replies and chat_format.reply_role != "assistant":
            name = f"({quote(self._text(chat_format.reply_role))} if is_reply else role)"
        yield from self._join_content()
        joint = "('<|' + modality_name + '|>' if modality_name else joint)"
        header = f"{quote(chat_format.turn_start)} + {name} + {quote(self._after_role)}"
        yield assign("header", f"{header} + {joint if chat_format.modalities else 'joint'}")
        yield from self._write_header()
        end = quote(chat_format.turn_end)
        if chat_format.reply_end:
            end = f"({quote(chat_format.reply_end)} if is_reply else {end})"
        yield from self._write_body(write(f"ns.text + {end}"))
        if chat_format.separator:
            yield write(quote(self._text(chat_format.separator)))

    def _write_body(self, body: str) -> Iterator[str]:
        yield body

    def _write_header(self) -> Iterator[str]:
        yield write("header")

    def _open_reasoning(self, marker: str) -> str:
        cut = CUT * self.format.separate_reasoning
        return f"{CUT * self.format.separate_content}{cut}{marker}{cut}\n"

    def _write_prompt(self) -> Iterator[str]:
        """A reply is trained from the end of its prompt. So that no part of a header is, the prompt
        of a known reply, `next_message`, has that reply's own role and modality."""
        name = "next_message.role"
        if self.format.rename_replies:
            name = quote(self._text(self.format.reply_role))
        header = f"{quote(self.format.turn_start)} + {name} + {quote(self._after_role)}"
        if self.format.modalities:
            default = quote(self.format.modalities[0])
            header += f" + '<|' + (next_message.modality or {default}) + '|>'"
        yield from block("if next_message", write(header), ELSE, *self._write_open_prompt())

    def _write_open_prompt(self) -> Iterator[str]:
        chat_format = self.format
        yield self._check_modality("modality")
        role = self._text(chat_format.reply_role)
        prompt = quote(chat_format.turn_start + role + self._after_role)
        if chat_format.modalities:
            prompt += f" + '<|' + (modality or {quote(chat_format.modalities[0])}) + '|>'"
        if chat_format.reasoning:
            thinking = quote(self._open_reasoning(chat_format.reasoning[0]))
            prompt += f" + ({thinking} if add_thinking else '')"
        else:
            yield refuse("add_thinking", "This format has no reasoning markers")
        yield write(prompt)
