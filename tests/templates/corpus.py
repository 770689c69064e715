"""The vendors' templates that TRL ships, and a small stock repo for any template."""

import json
import re
from importlib.util import find_spec
from pathlib import Path

from tokenizers import AddedToken, Tokenizer

BASE = Path(__file__).parents[1] / "reference" / "velqora" / "tokenizer.json"
SIMPLE = "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>{% endfor %}"
SIMPLE += "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
_SPECIAL = "|".join(
    [
        r"""<[|｜][^<>\s'"]{1,40}>""",
        r"""<[^<>\s'"]{1,40}[|｜]>""",
        r'<\|"\|>',
        r"\[/?[A-Z_]{4,}\]",
        r"</?s>|</assistant>",
        r"<(?:start|end)_of_\w+>|<seed:[be]os>|<SPECIAL_\d+>",
        r"\]~!?b[\[\]]|\[e~\[",
    ]
)
_MARKER = r"</?(?:think|tool_call|tool_response|arg_key|arg_value)>"
_BUILT_FROM_A_ROLE = {f"<|{role}|>" for role in ("system", "user", "assistant", "tool")}


def list_templates(tagged=False):
    """Each template's text by name, or with `tagged` those of TRL's variants that have generation
    tags. Empty where TRL is not installed."""
    if (trl := find_spec("trl")) is None:
        return {}
    files = sorted(Path(trl.origin).parent.glob("chat_templates/*.jinja"))
    return {
        file.stem.removesuffix("_training"): file.read_text("utf-8")
        for file in files
        if file.stem.endswith("_training") == tagged
    }


def write_stand_in(template, folder):
    """The small reference vocabulary, with the tokens that the template seems to write. As in real
    vocabularies, reasoning and tool markers are added tokens that are not special."""
    backend = Tokenizer.from_file(str(BASE))
    text = template if isinstance(template, str) else "".join(template.values())
    backend.add_special_tokens(sorted({*re.findall(_SPECIAL, text), *_BUILT_FROM_A_ROLE}))
    markers = sorted(set(re.findall(_MARKER, text)))
    backend.add_tokens([AddedToken(marker, normalized=False) for marker in markers])
    folder.mkdir(parents=True, exist_ok=True)
    backend.save(str(folder / "tokenizer.json"))
    if not isinstance(template, str):
        template = [{"name": name, "template": each} for name, each in template.items()]
    named = {f"{name}_token": f"<|{name}|>" for name in ("bos", "eos", "pad")}
    config = {"tokenizer_class": "PreTrainedTokenizerFast", "chat_template": template, **named}
    (folder / "tokenizer_config.json").write_text(json.dumps(config), "utf-8")
    return folder


def read_own(name):
    """One of this project's own templates, each in a style of its own."""
    return (Path(__file__).parent / "own" / f"{name}.jinja").read_text("utf-8")
