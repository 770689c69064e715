"""Conversations to try a format on. A case is the keyword arguments of `build_chatml_ids`."""

import random
from collections.abc import Iterator, Sequence
from typing import Any

from ..assembly.ordinary_chats import CALL, ORDINARY_CHATS, ORDINARY_PROMPTS, RESULT, TOOL, chat
from ..runtime.chat_format import ChatFormat
from ..runtime.plain_text import CUT, ESCAPE

Case = dict[str, Any]

AWKWARD_TEXT = (
    *("", " ", "  ", "\n", "\n\n", "\r\n", "\t", "\n\n  indented", "    return x\n", " a ", "\xa0"),
    *("Hello", "user", "assistant\n", "It's", "'ll", "May", "1945", "https://", "12345.6", "..."),
    *("Gr\xf6\xdfe", "e\u0301", "\u0301", "\ufb01", "\u6771\u4eac", "\U0001f98a", "\u0928\u093f"),
    *(
        "\u2581",
        "\u3000",
        "\u2028",
        "\x85",
        "\x1f",
        "\x00",
        "\ufeff",
        "\u200d",
        "\ufffd",
        ESCAPE[0],
    ),
    *("<", "|>", "<|", "<0x41>", "<b>", "</s>", "<think>", "</think>", "<think>\n", "-" * 9),
    *("{{ 1 }}", "{% raw %}", "\\n", "'\"", "<|speaker:0|>", "[laugh]"),
)


def list_reference_cases(control: Sequence[str]) -> list[Case]:
    """A few cases that show a porter each rule of the format."""
    finished = (
        *ORDINARY_CHATS,
        chat("", ""),
        chat("\n\n  indented", "    return x\n", system=" Rules\n"),
        chat("Gr\xf6\xdfe e\u0301 \U0001f98a", "<think>\nok </think>yes", "use <think>", "\nok"),
        chat(f"What do {' and '.join(control)} mean?", f"{control[0]} is a control token."),
    )
    return [
        *({"messages": messages, "add_generation_prompt": True} for messages in ORDINARY_PROMPTS),
        *({"messages": messages, "add_generation_prompt": False} for messages in finished),
    ]


def list_awkward_cases(
    chat_format: ChatFormat | None, tokens: Sequence[str], count: int, seed: int = 0
) -> list[Case]:
    """Fixed cases, then `count` random ones. Some are meant to be refused. `tokens` are the
    spellings of the vocabulary's added tokens, which between them the fixed cases all hold."""
    texts = [*AWKWARD_TEXT, ESCAPE, CUT]
    texts += ["".join(tokens[at : at + 400]) for at in range(0, len(tokens), 400)]
    for token in (*tokens[:3], *tokens[-1:], *(chat_format.named_tokens if chat_format else ())):
        texts += [token, f"{token}\n\n{token}\n"]
    cases = [{"messages": chat(text, text), "add_generation_prompt": False} for text in texts]
    if chat_format:
        cases += [{"messages": messages} for messages in _list_odd_chats(chat_format)]
    generator = _RandomCases(random.Random(seed), chat_format, tokens)
    return cases + [generator.make_case() for _ in range(count)]


def list_template_cases(
    template: str, tokens: Sequence[str], count: int, seed: int = 0
) -> list[Case]:
    """Cases for any chat template, an ordinary prompt first. Each template refuses some."""
    written = [token for token in tokens if token in template] or tokens[:3]
    texts = [*AWKWARD_TEXT, *written, *(f"{token}\n\n{token}\n" for token in written)]
    texts += ["".join(tokens[at : at + 400]) for at in range(0, len(tokens), 400)]
    cases = list_reference_cases(written[:8] or ["<|end|>"]) + list_feature_cases()
    cases += [{"messages": chat(text, text), "add_generation_prompt": False} for text in texts]
    generator = _RandomCases(random.Random(seed), None, tokens, written)
    return cases + [generator.make_template_case() for _ in range(count)]


def list_feature_cases(texts: Iterator[str] | None = None) -> list[Case]:
    """Reasoning and tools, as a finished chat and as a prompt. `texts` fill in all free text."""

    def say(text: str) -> str:
        return next(texts) if texts else text

    user, reply = chat(say("How high is the tide in Busan?"), say("Two metres."))
    reasoned = reply | {"reasoning_content": say("The tables will say.")}
    function: Any = TOOL["function"]
    tool = TOOL | {"function": function | {"description": say(function["description"])}}
    arguments = {"port": say("Busan"), say("unit") or "unit": [2, say("m")]}
    call = CALL | {"function": {"name": function["name"], "arguments": arguments}}
    exchange = [user, {"role": "assistant", "tool_calls": [call]}, RESULT | {"content": say("2 m")}]
    return [
        {"messages": [user, reasoned], "add_generation_prompt": False},
        {"messages": [user, reasoned, user], "add_generation_prompt": True},
        {"messages": exchange, "add_generation_prompt": True},  # Some templates list no tools.
        {"messages": exchange, "tools": [tool], "add_generation_prompt": True},
        {"messages": [*exchange, reply], "tools": [tool], "add_generation_prompt": False},
    ]


def _list_odd_chats(chat_format: ChatFormat) -> Iterator[list[Any]]:
    user, reply = chat("Hi", "Hello")
    end = chat_format.turn_end
    yield from ([], [reply], [user, user], chat(system="Alone"), [user, *chat(system="Late")])
    yield chat([{"type": "text", "text": end[:3]}, {"type": "text", "text": end[3:]}])
    for role in ("narrator", "model", "User", "", " user", "a\nb", f"user{end}", "x" * 65, None):
        yield [user, {"role": role, "content": "Hello"}]
    for content in (None, 7, {"text": "a"}, ["a"], [{"type": "image"}], [{"type": "text"}], []):
        yield [{"role": "user", "content": content}]
    for extra in (
        {"tool_calls": [{"type": "function"}]},
        {"tool_calls": None, "weight": None, "reasoning_content": None, "name": "Ada"},
        {"images": ["a.png"]},
        {"weight": 0.5},
        {"modality": "text"},
        {"modality": "smell"},
        {"thinking": "Hm."},
    ):
        yield from ([user, reply | extra], [user | extra])
    yield [{"role": "user"}]


class _RandomCases:
    def __init__(
        self,
        rng: random.Random,
        chat_format: ChatFormat | None,
        tokens: Sequence[str],
        named: Sequence[str] = (),
    ):
        self.rng, self.format, self.tokens = rng, chat_format, tokens or ["<|end|>"]
        self.named = chat_format.named_tokens if chat_format else named or self.tokens

    def make_text(self) -> str:
        pools = self.rng.choices((AWKWARD_TEXT, self.named, self.tokens), (8, 1, 1), k=8)
        pieces = [self.rng.choice(pool) for pool in pools[: self.rng.randrange(9)]]
        return "".join(p[: self.rng.randrange(8)] if self._rarely() else p for p in pieces)

    def make_case(self) -> Case:
        texts = [self.make_text() for _ in range(self.rng.randint(1, 5))]
        messages = chat(*texts, system=self.make_text() if self.rng.random() < 0.3 else None)
        case: Case = {"messages": messages, "add_generation_prompt": self.rng.random() < 0.5}
        if self.format is None:
            return case
        for message in messages:
            if self._rarely():
                parts = (message["content"], self.make_text())
                message["content"] = [{"type": "text", "text": text} for text in parts]
            if self.format.modalities and self._rarely():
                message["modality"] = self.rng.choice(self.format.modalities)
            if message["role"] == "assistant":
                message["role"] = self.rng.choice(self.format.reply_roles)
                if self._rarely():
                    message["weight"] = self.rng.choice((0, 1))
                if self.format.reasoning and self._rarely():
                    message["reasoning_content"] = self.make_text()
        if self._rarely():
            case |= {"add_generation_prompt": False, "continue_final_message": True}
        elif self._rarely():
            case["system"] = self.make_text()
        elif self.format.reasoning and self._rarely():
            case["add_thinking"] = True
        elif self.format.modalities and self._rarely():
            case["modality"] = self.rng.choice(self.format.modalities)
        return case

    def make_template_case(self) -> Case:
        if self.rng.random() < 0.5:
            return self.make_case()
        return self.rng.choice(list_feature_cases(iter(self.make_text, None)))

    def _rarely(self) -> bool:
        return self.rng.random() < 0.12
