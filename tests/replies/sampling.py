"""The ids that a model would sample for a message, made by transformers' rendering alone."""

import json
import re
from dataclasses import dataclass

from jinja2 import TemplateError
from transformers.utils.chat_template_utils import render_jinja_template

from tests.shared_start import find_shared_start

QUESTION = {"role": "user", "content": "What is the tide?"}
# Text is encoded apart on each side of this, so that an argument spells a token without being one.
_CUT = "\u2042"
_TYPES = {str: "string", bool: "boolean", int: "integer", float: "number", list: "array"}
_TYPES |= {dict: "object", type(None): "null"}

ARGUMENTS = {
    "none": {},
    "empty": {"text": "", "items": [], "options": {}},
    "nested": {"plan": {"legs": [{"to": "Oslo", "stops": [1, [2.5, None]], "fast": True}]}},
    "not ASCII": {"port": "\u91dc\u5c71 \U0001f98a", "names": ["Zo\u00eb"]},
    "quotes": {"text": 'She said "it\'s {fine}, [really]" \\ (twice)', "items": ["it's", '"']},
    "newlines": {"code": "def f(x):\n\treturn g(x), h(x)\r\n", "padded": "\n a \n"},
    "scalars": {"count": -3, "ratio": 0.25, "on": True, "off": False, "nothing": None},
    "strings like values": {"zip": "75001", "flag": "true", "list": "[1]", "word": "None"},
}


def call(name, arguments):
    return {"type": "function", "function": {"name": name, "arguments": arguments}}


def reply(*calls, content="", reasoning=None):
    optional = {"reasoning_content": reasoning, "tool_calls": list(calls)}
    return {"role": "assistant", "content": content} | {k: v for k, v in optional.items() if v}


def declare_tools(message):
    tools = []
    for each in message.get("tool_calls", ()):
        name, arguments = each["function"].values()
        properties = {
            key: {"type": _TYPES[type(value)], "description": "A value."}
            | ({"items": {"type": "string"}} if isinstance(value, list) else {})
            for key, value in arguments.items()
        }
        parameters = {"type": "object", "properties": properties}
        function = {"name": name, "description": "A tool.", "parameters": parameters}
        tools.append({"type": "function", "function": function})
    return tools or None


def list_messages(tokenizer):
    """Replies by name: each mix of parts, and a call for each kind of awkward argument."""
    tide, wind = call("get_tide", {"port": "Brest", "days": 2}), call("wind.now-2", {"at": "sea"})
    added = " ".join(tokenizer.added_tokens_encoder)
    arguments = ARGUMENTS | {"control strings": {"text": added, "items": [added]}}
    return {
        "answer": reply(content='It is {"high"} at 6,\n\n  said Zo\u00eb (tides).'),
        "reasoned answer": reply(content="At 6.", reasoning="Look.\n\nThen say."),
        "call": reply(tide),
        "reasoned call": reply(tide, reasoning="Look it up."),
        "call with content": reply(tide, content="One moment.", reasoning="Look it up."),
        "call with content alone": reply(tide, content="One moment."),
        "two calls": reply(tide, wind),
        "parallel calls": reply(tide, wind, call("ping", {})),
        **{name: reply(call("note", each)) for name, each in arguments.items()},
    }


def essence(message):
    """As JSON, since Python finds False equal to 0. Ids are the template's own business."""
    calls = [each["function"] for each in message.get("tool_calls", ())]
    return json.dumps(message | {"tool_calls": calls}, sort_keys=True, ensure_ascii=False)


@dataclass
class Sample:
    prompt: list
    ids: list
    tools: list | None


def sample(tokenizer, message, history=(QUESTION,), **options):
    """None if the template cannot write all of the message."""
    tools, backend = declare_tools(message), tokenizer.backend_tokenizer
    added = re.compile("|".join(map(re.escape, tokenizer.added_tokens_encoder)))

    def write(messages, is_prompt, form):
        messages = [_prepare(each, added, *form) for each in messages]
        return render_jinja_template(
            [messages],
            tools=tools,
            chat_template=tokenizer.chat_template,
            add_generation_prompt=is_prompt,
            **tokenizer.special_tokens_map | options,
        )[0][0]

    def encode(text):
        pieces = backend.encode_batch(text.split(_CUT), add_special_tokens=False)
        return [token_id for piece in pieces for token_id in piece.ids]

    words = [message["content"], message.get("reasoning_content", "")]
    words += [each["function"]["name"] for each in message.get("tool_calls", ())]
    for form in [(False, ""), (True, ""), (False, "parts"), (True, "none")]:
        try:
            prompt, chat = write(history, True, form), write([*history, message], False, form)
        except TemplateError, TypeError, AttributeError:
            continue
        question = history[-1]["content"]
        before, _, header = prompt.rpartition(question)
        turn = chat.rpartition(question)[2]
        if question in prompt and all(word in turn for word in words):
            shared = find_shared_start([_split(header), _split(turn)])
            ids = encode(turn[len("".join(shared)) :])
            stops = [at for at, i in enumerate(ids) if i in tokenizer.stop_token_ids]
            ids = ids[: stops[0] + 1] if stops else [*ids, tokenizer.stop_token_ids[0]]
            if words[-1] not in tokenizer.decode(ids) and message.get("tool_calls"):
                return None  # The template stops the turn before its last call.
            return Sample(encode(before + question + "".join(shared)), ids, tools)
    return None


def _split(text):
    return re.findall(r"(?s)<[^<>]+>|\[[A-Z_/]+\]|.", text)


def _prepare(message, added, as_text, content_form):
    message = json.loads(json.dumps(message))
    for number, each in enumerate(message.get("tool_calls", ())):
        text = json.dumps(each["function"]["arguments"], ensure_ascii=False)
        arguments = _cut_tokens(json.loads(text), added)
        each["function"]["arguments"] = (
            json.dumps(arguments, ensure_ascii=False) if as_text else arguments
        )
        each["id"] = f"call{number:05}"
    if "reasoning_content" in message:
        message["thinking"] = message["reasoning_content"]
    if content_form == "none":
        message["content"] = message["content"] or None
    elif content_form == "parts":
        message["content"] = [{"type": "text", "text": message["content"]}]
    return message


def _cut_tokens(value, added):
    if isinstance(value, dict):
        return {key: _cut_tokens(item, added) for key, item in value.items()}
    if isinstance(value, list):
        return [_cut_tokens(item, added) for item in value]
    if isinstance(value, str):
        return added.sub(lambda token: token[0][0] + _CUT + token[0][1:], value)
    return value


def stream(tokenizer, pieces, prompt, tools=None, **options):
    """The message and all the events, from a parser that is fed one piece at a time."""
    parser = tokenizer.get_response_parser(prefix=prompt, tools=tools, **options)
    events = [*parser.initial_events, *(event for piece in pieces for event in parser.feed(piece))]
    message, last = parser.finalize()
    return message, events + last
