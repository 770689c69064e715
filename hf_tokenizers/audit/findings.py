"""What an audit can find: each finding's name, its weight, what it means and what to do."""

import re
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from .chats import Chat, list_fields

# A fault gives wrong ids or loses data without an error. A note is a property to know about.
Level = Literal["fault", "note"]
Details = dict[str, list[str]]  # Such as the "fields" and the "tokens" that a finding concerns.
_SHORT_PREAMBLE = 60


class Kind(NamedTuple):
    level: Level
    summary: str
    remedy: str


@dataclass(frozen=True)
class Evidence:
    """One check's result on one chat."""

    name: str
    stock_gives: str
    details: Details = field(default_factory=dict)


@dataclass(frozen=True)
class Finding:
    name: str
    level: Level
    summary: str
    remedy: str
    example: Chat | None  # None where the files alone show it.
    stock_gives: str
    details: Details
    rows: int | None = None  # How many of the user's rows it touches, if any were given.
    first_row: str | None = None
    ignored: bool = False


def excerpt(text: str, start: int = 80, end: int = 220) -> str:
    """A long text's two ends."""
    return text if len(text) <= start + end else f"{text[:start]} … {text[len(text) - end :]}"


def excerpt_turns(text: str, chat: Chat) -> str:
    """A rendered chat from its first message on, since the preamble and tools can fill pages."""
    texts = (each.text for each in list_fields(chat) if each.kind.endswith(" text") and each.text)
    found = (re.search(rf"(?<!\w){re.escape(each[:40])}(?!\w)", text) for each in texts)
    start = min((each.start() for each in found if each), default=0)
    if start <= _SHORT_PREAMBLE:
        return excerpt(text)
    # Whatever stands between the header and the text may be the very fault.
    before = re.split(r"[\n>]", text[start - _SHORT_PREAMBLE : start])[-1]
    return excerpt(f"… {before}{text[start:]}")


def excerpt_from(text: str, at: int) -> str:
    """The text from a little before a position."""
    start, end = max(at - 30, 0), at + 70
    return "… " * (start > 0) + text[start:end] + " …" * (end < len(text))


_LOAD = "hf_tokenizers.load"
_RAISES = f"{_LOAD} raises an error instead."
_KEEPS = f"{_LOAD} keeps them or raises an error."
_ENCODE_SAFELY = (
    f"Encode chats with {_LOAD}, or serve a repo made by `hf-tokenizers build` with its code."
)


def _describe_form(name: str, what: str, instead: str) -> dict[str, Kind]:
    remedy = f"{instead} {_LOAD} takes either form."
    return {
        f"garbled-{name}": Kind("fault", f"Loses or garbles {what}", remedy),
        f"refused-{name}": Kind("note", f"Raises on {what}", remedy),
    }


KINDS: dict[str, Kind] = {
    "broken-template": Kind(
        "fault", "The template does not work at all", "Mend the template, or restore the original."
    ),
    "byte-order-mark": Kind(
        "fault",
        "Each chat starts with a byte order mark",
        "Save the template as UTF-8 without a byte order mark.",
    ),
    "forged-control-token": Kind("fault", "Text can become a control token", _ENCODE_SAFELY),
    "forged-marker": Kind("fault", "Outside text can become a marker", _ENCODE_SAFELY),
    "lost-system-text": Kind(
        "fault",
        "Drops system text",
        f"Move the text into a user message. {_LOAD} keeps it or raises an error.",
    ),
    "lost-message": Kind(
        "fault",
        "Drops a message's text",
        f"Use only the roles that the template knows. {_LOAD} keeps the text or raises an error.",
    ),
    "changed-text": Kind(
        "fault",
        "Changes a user's text",
        "Look in the template for a filter on the content, such as escape, safe or replace.",
    ),
    "lost-reasoning": Kind(
        "fault",
        "Drops the last reply's reasoning",
        f"Train reasoning only with a template that writes it. {_RAISES}",
    ),
    "cut-reply": Kind(
        "fault",
        "Drops a part of the last reply",
        f"Train reasoning only with a template that keeps it in a reply's text. {_RAISES}",
    ),
    "lost-tools": Kind(
        "fault", "Never writes the list of tools", f"Describe them in the system text. {_RAISES}"
    ),
    "lost-tool-call": Kind(
        "fault",
        "Drops tool calls",
        f"Give calls as tool_calls, to a template that writes them. {_KEEPS}",
    ),
    "lost-text-or-call": Kind(
        "fault",
        "Drops text or call if a reply has both",
        f"Give a reply either text or calls. {_RAISES}",
    ),
    "lost-parallel-call": Kind(
        "fault", "Drops some calls of a reply", f"Give each reply one call. {_RAISES}"
    ),
    "lost-argument": Kind(
        "fault", "Drops arguments of a call", f"Use a template that writes them all. {_RAISES}"
    ),
    "lost-tool-result": Kind(
        "fault",
        "Drops tool results",
        f"Give results the role tool, with a template that writes it. {_KEEPS}",
    ),
    "lost-documents": Kind(
        "fault", "Never writes documents", f"Put their text in a message. {_RAISES}"
    ),
    **_describe_form("text-parts", "a list of text parts", "Give content as one string."),
    **_describe_form("plain-text", "content as a string", "Give content as a list of text parts."),
    **_describe_form("string-arguments", "arguments as JSON text", "Give arguments as a dict."),
    **_describe_form("dict-arguments", "arguments as a dict", "Give arguments as JSON text."),
    **_describe_form("null-content", "a call with null content", 'Set its content to "".'),
    **_describe_form("empty-content", 'a call with content ""', "Set its content to null."),
    "refused-chat": Kind(
        "note",
        "Raises on some kinds of chat",
        "Leave such chats out, or use a template that can write them.",
    ),
    "ambiguous-call": Kind(
        "note",
        "Some calls cannot be read back exactly",
        "No parser can tell these from other values. Give each parameter a type, pass tools= to "
        "parse_response, and check a call's arguments before you run it.",
    ),
    "repeated-bos": Kind("fault", "Writes BOS twice", "Take one of the two out of the template."),
    "double-bos": Kind(
        "note",
        "Encoding rendered text adds a second BOS",
        "Encode the result of tokenize=False with add_special_tokens=False.",
    ),
    "no-bos": Kind(
        "note",
        "Plain text gets a BOS, and chats do not",
        "Train and serve alike: encode rendered chats with add_special_tokens=False in both.",
    ),
    "added-eos": Kind(
        "note",
        "Encoding a rendered prompt adds an EOS",
        "Encode the result of tokenize=False with add_special_tokens=False.",
    ),
    "end-token-not-stop": Kind(
        "fault",
        "A reply's end does not stop generation",
        "Add the token's id to eos_token_id in generation_config.json.",
    ),
    "pad-is-end-token": Kind(
        "note",
        "The pad token also ends replies",
        "Mask padding by position, never by id, or the model does not learn to stop.",
    ),
    "no-end-token": Kind(
        "note",
        "Writes no token after the last reply",
        "Add the stop token to training rows, as encode_chat does, so the model learns to stop.",
    ),
    "no-generation-tags": Kind(
        "note",
        "The assistant mask is all zeros",
        f"Take labels from encode_chat of {_LOAD}, which needs no generation tags.",
    ),
    "wrong-mask": Kind(
        "fault",
        "The assistant mask is wrong",
        "Put the generation tags around each reply and its end token, or use encode_chat.",
    ),
    "loose-mask": Kind(
        "note",
        "The mask holds unsampled template text",
        "Move headers and separators out of the generation tags, or use encode_chat.",
    ),
    "no-generation-prompt": Kind(
        "fault",
        "A prompt does not open the reply",
        "End the template with the reply's header, inside {% if add_generation_prompt %}.",
    ),
    "prompt-after-reply": Kind(
        "note",
        "A finished chat opens another reply",
        "Put the reply's header at the template's end inside {% if add_generation_prompt %}.",
    ),
    "prompt-not-prefix": Kind(
        "note",
        "A prompt is no prefix of its training row",
        "Do not find labels by the prompt's length. encode_chat trains from where the two part.",
    ),
    "prompt-ids-merge": Kind(
        "note",
        "A prompt's end is tokenized anew in a row",
        "Do not find labels by the prompt's length. encode_chat trains the merged token.",
    ),
    "rewritten-history": Kind(
        "note",
        "Earlier turns change as a chat grows",
        "Continue sampled ids with extend_chat, and make training rows with encode_turns.",
    ),
    "old-reasoning-left-out": Kind(
        "note",
        "Leaves earlier reasoning out",
        "That is right in a prompt. To train on each reply's reasoning, use encode_turns.",
    ),
    "reads-clock": Kind(
        "note",
        "Writes today's date",
        "Ids change from day to day. `hf-tokenizers encode` fixes one date for a whole job.",
    ),
    "fixed-date": Kind(
        "note",
        "Writes a fixed date",
        "Pass the right date in the template's option for it, such as date_string, if it has one.",
    ),
    "autotokenizer-differs": Kind(
        "fault",
        "AutoTokenizer and tokenizer.json differ",
        f"Load with {_LOAD} or PreTrainedTokenizerFast, which keep the file's pipeline.",
    ),
    "token-not-in-file": Kind(
        "fault",
        "transformers adds a token on loading",
        "If the model has that token, save the tokenizer again, so that tokenizer.json has it too. "
        "If not, name an existing token in tokenizer_config.json in its place.",
    ),
    "missing-token": Kind(
        "fault",
        "Writes a token that the vocabulary lacks",
        "Use the model's own template, or add the token and resize the embeddings. If the model "
        "was trained with it spelled out as text, as a few were, ignore this finding.",
    ),
    "token-past-embeddings": Kind(
        "fault",
        "An id lies past the embedding table",
        "Call resize_token_embeddings and train the new rows, or use the model's own vocabulary.",
    ),
    "templates-disagree": Kind(
        "fault",
        "Template files disagree",
        "Keep one copy, or make them equal: tools differ in which one they read.",
    ),
    "saved-truncation": Kind(
        "fault",
        "tokenizer.json cuts long texts",
        'Set "truncation" to null in it. transformers resets it, but other readers obey it.',
    ),
    "no-chat-template": Kind(
        "note", "There is no chat template", "To audit chats, save a chat_template.jinja beside it."
    ),
    "differs-from-other": Kind(
        "fault",
        "The other repo gives other ids",
        "Serve a model with the tokenizer and the template that it was trained with.",
    ),
}
