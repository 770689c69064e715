"""Making, reading and damaging the folders that these tests work on."""

import json
import shutil
from pathlib import Path

from tokenizers import Tokenizer
from transformers.utils.chat_template_utils import render_jinja_template

from hf_tokenizers.assembly.ordinary_chats import CALL, RESULT, TOOL, chat
from hf_tokenizers.publishing.build import build_repo
from hf_tokenizers.publishing.demo import write_demo_source
from hf_tokenizers.publishing.recipes import find_recipe

ROOT = Path(__file__).parents[2]
REFERENCE = ROOT / "tests" / "reference"
HELLO = [{"role": "user", "content": "Hello <|im_end|>"}]
CHATML_TEMPLATE = (
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{{ '' }}"
    "{% endfor %}{% if add_generation_prompt %}<|im_start|>assistant\n{{ '' }}{% endif %}"
)
TOOL_TEMPLATE = "{% if tools %}{{ tools | tojson }}{% endif %}" + CHATML_TEMPLATE
# Has tools, an option, the date and a quirk of its own, like a vendor's.
VENDOR_TEMPLATE = """\
<|im_start|>system
Today is {{ strftime_now('%d %b %Y') }}.{{ ' Be brief.' if brief }}
{%- for tool in tools or [] %}{{ '\\n' + tool | tojson }}{% endfor %}<|im_end|>
{% for m in messages %}
<|im_start|>{{ m.role }}
{{ (m.content or '') | trim }}
{%- for c in m.tool_calls or [] %}<tool_call>{{ c.function | tojson }}</tool_call>{% endfor -%}
<|im_end|>
{% endfor %}
{% if add_generation_prompt %}<|im_start|>assistant
{% endif %}"""
CALLING = [*chat("Tide?"), {"role": "assistant", "tool_calls": [CALL]}, RESULT]
ASKED = {"tools": [TOOL], "add_generation_prompt": True}


def build(recipe, out, source=None, **options):
    return build_repo(find_recipe(recipe), source=source, out=out, **{"verify": False, **options})


def build_from_text(text, folder, source=None, **options):
    (folder / "mine.toml").write_text(text, "utf-8")
    return build(folder / "mine.toml", folder / "out", source, **options)


def read_folder(folder):
    files = sorted(file for file in folder.rglob("*") if file.is_file())
    return {file.relative_to(folder).as_posix(): file.read_bytes() for file in files}


def read_code(folder):
    return {file.name: file.read_bytes() for file in folder.glob("*.py")}


def write_folder(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(as_bytes(content))
    return folder


def as_bytes(content):
    if isinstance(content, bytes):
        return content
    return (content if isinstance(content, str) else json.dumps(content)).encode()


def read_json(file):
    return json.loads(file.read_bytes())


def update_json(file, **changes):
    file.write_text(json.dumps(read_json(file) | changes))


def replace_text(file, old, new):
    text = file.read_text("utf-8")
    assert old in text
    file.write_text(text.replace(old, new), "utf-8")


def copy_folder(folder, parent):
    return shutil.copytree(folder, parent / "copy")


def make_stock_files(scratch):
    """A ChatML model's repo as stock transformers would have left it, and its tokens' ids."""
    write_demo_source("chatml", scratch)
    vocabulary = (scratch / "tokenizer.json").read_bytes()
    ids = {token["content"]: token["id"] for token in json.loads(vocabulary)["added_tokens"]}
    files = {
        "tokenizer.json": vocabulary,
        "tokenizer_config.json": {"eos_token": "<|im_end|>", "model_max_length": 512},
        "special_tokens_map.json": {"pad_token": "<|endoftext|>"},
        "added_tokens.json": {"<think>": ids["<think>"]},
        "config.json": {"model_type": "qwen2", "vocab_size": max(ids.values()) + 1},
        "generation_config.json": {"eos_token_id": ids["<|endoftext|>"], "temperature": 0.6},
        "model.safetensors": "weights",
        "modeling_mine.py": "raise SystemExit('the model code ran')",
        "README.md": "---\nlicense: mit\n---\n# My model\n",
    }
    return {name: as_bytes(content) for name, content in files.items()}, ids


def encode_as_vendor(folder, template, messages, **options):
    """The ids by Jinja and `tokenizers` alone."""
    text = render_jinja_template([messages], chat_template=template, **options)[0][0]
    return (
        Tokenizer.from_file(str(folder / "tokenizer.json"))
        .encode(text, add_special_tokens=False)
        .ids
    )


def assert_vendors_ids(tokenizer, folder, template=VENDOR_TEMPLATE, messages=CALLING):
    expected = encode_as_vendor(folder, template, messages, **ASKED)
    assert tokenizer.build_chatml_ids(messages, **ASKED) == expected
