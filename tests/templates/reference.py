"""What transformers and `tokenizer.json` make of a chat. It imports nothing from the package."""

import json
import re
from itertools import groupby

from tokenizers import Tokenizer
from transformers import PreTrainedTokenizerFast

from tests.shared_start import find_shared_start


class Stock:
    def __init__(self, folder):
        self.tokenizer = PreTrainedTokenizerFast.from_pretrained(folder)
        self.backend = Tokenizer.from_file(str(folder / "tokenizer.json"))
        self.added = {i: t.content for i, t in self.backend.get_added_tokens_decoder().items()}

    def render(self, messages, prompt=False, **options):
        """The text, or None if the template refuses."""
        try:
            return self.tokenizer.apply_chat_template(
                messages, add_generation_prompt=prompt, tokenize=False, **options
            )
        except Exception:
            return None

    def encode(self, messages, prompt=False, **options):
        text = self.render(messages, prompt, **options)
        return None if text is None else self.backend.encode(text, add_special_tokens=False).ids

    def decode(self, ids):
        text = self.backend.decode(ids, skip_special_tokens=False)
        if "Prepend" in str(self.backend.normalizer):  # It put a space after each token.
            text = re.sub(f"({'|'.join(map(re.escape, self.added.values()))}) ", r"\1", text)
        return text

    def find_sampled(self, messages, at, **options):
        """By the definition: the reply's prompt, where the chat through the reply leaves that
        prompt, and that chat."""
        prompt = self.encode(messages[:at], True, **options)
        finished = self.encode(messages[: at + 1], **options)
        if prompt is None or finished is None:
            return None
        return prompt, len(find_shared_start([prompt, finished])), finished


def with_json_arguments(messages):
    def dump(call):
        arguments = json.dumps(call["function"]["arguments"], ensure_ascii=False)
        return call | {"function": call["function"] | {"arguments": arguments}}

    return [
        m | {"tool_calls": list(map(dump, m["tool_calls"]))} if "tool_calls" in m else m
        for m in messages
    ]


def with_parts(messages):
    return [
        m | {"content": [{"type": "text", "text": m["content"]}]}
        if isinstance(m.get("content"), str)
        else m
        for m in messages
    ]


def list_trained(stock, row):
    """The text of each run of trained tokens."""
    runs = groupby(row["labels"], lambda label: label != -100)
    return [stock.decode(list(labels)) for is_trained, labels in runs if is_trained]
