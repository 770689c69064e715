"""Conversations to try any template on."""

import random

TOOLS = [
    {
        "type": "function",
        "function": {
            "name": "get_tide",
            "description": "The height of the tide at a port.",
            "parameters": {
                "type": "object",
                "properties": {
                    "port": {"type": "string", "description": "Its name."},
                    "hour": {"type": "integer", "description": "From 0 to 23."},
                },
                "required": ["port"],
            },
        },
    },
    {
        "type": "function",
        "function": {
            "name": "get_time",
            "description": "The time now.",
            "parameters": {"type": "object", "properties": {}},
        },
    },
]
# None of these is a control string in any of the vocabularies that the tests use.
PIECES = (
    *("Hello", "user", "assistant", "It's", "12345.6", "None", "true", "釜山", "\U0001f98a", "é"),
    *(
        " ",
        "  ",
        "\n",
        "\n\n",
        "\r\n",
        "\t",
        "\xa0",
        '"',
        "'",
        "\\",
        "\\n",
        "{",
        "}",
        "<",
        "|>",
        "[",
    ),
    *("{{ 1 }}", "&", "a < b", "```", ": ", ", "),
)


def system(text):
    return {"role": "system", "content": text}


def user(text):
    return {"role": "user", "content": text}


def reply(text, **fields):
    return {"role": "assistant", "content": text, **fields}


def call(number=1, name="get_tide", **arguments):
    function = {"name": name, "arguments": arguments}
    return {"type": "function", "id": f"call_{number:04}", "function": function}


def calling(*calls, **fields):
    return {"role": "assistant", "content": "", "tool_calls": list(calls), **fields}


def result(text, number=1, name="get_tide"):
    return {"role": "tool", "tool_call_id": f"call_{number:04}", "name": name, "content": text}


PLAIN = [
    [user("Name a prime."), reply("Seven.")],
    [system("Be brief."), user("Name a prime."), reply("Seven."), user("More?"), reply("Eleven.")],
    [
        user(" Mind the spaces. \n"),
        reply("\n  I do.\n"),
        user("Hi"),
        reply("Hi"),
        user("Hi"),
        reply("Bye"),
    ],
]
TIDE = [user("Tide?"), calling(call(port="釜山", hour=14)), result("2m"), reply("Two metres.")]
WITH_TOOLS = [
    TIDE,
    TIDE[:2],
    [
        system("Be brief."),
        *TIDE,
        user("And Brest?"),
        calling(call(2, port="Brest")),
        result("5m", 2),
        reply("Five."),
    ],
    [
        user("Both?"),
        calling(call(port="Brest"), call(2, port="Oban")),
        result("5m"),
        result("3m", 2),
        reply("Five, three."),
    ],
    [
        user("Time?"),
        calling(call(name="get_time")),
        result("Noon", name="get_time"),
        reply("Noon."),
    ],
]
REASONED = [
    [user("2+2?"), reply("4", reasoning_content="Add.")],
    [
        user("Tide?"),
        calling(call(port="Oban"), reasoning_content="Ask."),
        result("2m"),
        reply("Two.", reasoning_content="Say."),
    ],
]


def make_chats(count, seed, pieces=PIECES):
    """Pairs of messages and tools, with awkward text in every field."""
    rng = random.Random(seed)

    def text():
        return "".join(rng.choices(pieces, k=rng.choice((0, 1, 2, 3, 3, 5, 5, 8))))

    def value(depth=0):
        makers = [text, text, text, lambda: rng.choice((0, 1, -7, 2.5, 1e-9, True, None))]
        makers += [lambda: [value(1), value(1)], lambda: {"inner": value(1)}] * (not depth)
        return rng.choice(makers)()

    def reasoning():
        return {"reasoning_content": text()} if rng.random() < 0.15 else {}

    for _ in range(count):
        has_tools, number = rng.random() < 0.4, 0
        messages = [system(text())] * (rng.random() < 0.3)
        for _ in range(rng.randint(1, 3)):
            messages.append(user(text()))
            if has_tools and rng.random() < 0.7:
                numbers = range(number + 1, (number := number + rng.choice((1, 1, 2))) + 1)
                calls = [call(n, port=text(), hour=value()) for n in numbers]
                messages.append(calling(*calls, **reasoning()))
                messages += [result(text(), n) for n in numbers]
            messages.append(reply(text(), **reasoning()))
        yield messages, TOOLS if has_tools else None
