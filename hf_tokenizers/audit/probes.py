"""The small conversations that every repo is tried on."""

from .chats import Chat, Json

# Mistral's templates take only ids of nine letters and digits.
_CALL_IDS = ("call00001", "call00002")


def say(role: str, content: object, **more: object) -> Json:
    return {"role": role, "content": content, **more}


def call_tool(*arguments: Json, name: str = "tide", text: str = "", **more: object) -> Json:
    calls = [
        {"type": "function", "id": call_id, "function": {"name": name, "arguments": each}}
        for call_id, each in zip(_CALL_IDS, arguments, strict=False)
    ]
    return say("assistant", text, tool_calls=calls, **more)


def answer_call(text: str, number: int = 0) -> Json:
    return say("tool", text, name="tide", tool_call_id=_CALL_IDS[number])


def describe_tools(description: str = "Get the tide.", name: str = "tide") -> list[Json]:
    properties = {"port": {"type": "string", "description": "Where."}}
    parameters = {"type": "object", "properties": properties, "required": ["port"]}
    schema = {"name": name, "description": description, "parameters": parameters}
    return [{"type": "function", "function": schema}]


TOOLS = describe_tools()
SYSTEM, QUESTION, REPLY = say("system", "Be brief."), say("user", "Hi"), say("assistant", "Hello")
ARGUMENTS = {"port": "Oslo"}
CALL, RESULT = call_tool(ARGUMENTS), answer_call("2 m")
_THANKS, _WELCOME = say("user", "Thanks"), say("assistant", "Welcome")
_REASONED = REPLY | {"reasoning_content": "Greet them."}

PROMPT = Chat([QUESTION])
EXCHANGE = Chat([QUESTION, REPLY])
TOOL_CALL = Chat([QUESTION, CALL], TOOLS)

# By what each adds. A finding is shown on the first that has it, so the simplest come first.
PROBES = {
    "a question": PROMPT,
    "a reply": EXCHANGE,
    "system text": Chat([SYSTEM, QUESTION]),
    "a reply after system text": Chat([SYSTEM, QUESTION, REPLY]),
    "a second question": Chat([QUESTION, REPLY, _THANKS]),
    "a second reply": Chat([QUESTION, REPLY, _THANKS, _WELCOME]),
    "reasoning": Chat([QUESTION, _REASONED]),
    "earlier reasoning": Chat([QUESTION, _REASONED, _THANKS]),
    "reasoning within a reply's text": Chat(
        [QUESTION, say("assistant", "<think>\nGreet them.\n</think>\n\nHello")]
    ),
    "tools": Chat([QUESTION], TOOLS),
    "a tool call": TOOL_CALL,
    "a tool result": Chat([QUESTION, CALL, RESULT], TOOLS),
    "a reply after a tool result": Chat([QUESTION, CALL, RESULT, REPLY], TOOLS),
    "text beside a call": Chat([QUESTION, call_tool(ARGUMENTS, text="One moment.")], TOOLS),
    "text beside an earlier call": Chat(
        [QUESTION, call_tool(ARGUMENTS, text="One moment."), RESULT, REPLY], TOOLS
    ),
    "reasoning before a call": Chat(
        [QUESTION, call_tool(ARGUMENTS, reasoning_content="Look it up.")], TOOLS
    ),
    "two calls in a reply": Chat([QUESTION, call_tool(ARGUMENTS, {"port": "Cork"})], TOOLS),
    "documents": Chat([QUESTION], documents=[{"title": "Tides", "text": "High at noon."}]),
    "the developer role": Chat([say("developer", "Be brief."), QUESTION]),
    "punctuation": Chat([say("user", 'Is "É" < B & C?')]),
    "a later system message": Chat([QUESTION, REPLY, SYSTEM, _THANKS]),
}

# Where tokenizer pipelines part ways: digits, runs of whitespace, case, and Unicode's normal forms.
AWKWARD_TEXTS = (
    "Steps:\n\n1. Go",
    "In 2024 it cost 1234567.89",
    "a  b\t\tc \n\n\n    d\r\ne",
    "I'M sure they'Re McDonald's iPhone",
    "e\u0301 \u00e9 \ufb01 \uff21 \u00a0\u3000x",
    "東京タワー 부산 नमस्ते Привет مرحبا 🦊",
    "path/to/file.py:\n//x = f(a)[0];\n",
)
