"""Stock repos for the audit's tests: one sound template, and ways to plant a fault in it."""

import json

from tokenizers import AddedToken, Tokenizer, processors

from tests.conftest import REFERENCE

SOUND = r"""
{%- macro text(content) -%}
  {%- if content is string %}{{ content }}
  {%- else %}{% for part in content or [] %}{{ part.text }}{% endfor %}{% endif -%}
{%- endmacro -%}
{%- if tools %}{{ '<|im_start|>tools: ' + tools | tojson + '<|im_end|>' }}{% endif -%}
{%- if documents %}{{ '<|im_start|>documents: ' + documents | tojson + '<|im_end|>' }}{% endif -%}
{%- for message in messages -%}
  {%- if message.role == 'assistant' -%}
    {{- '<|im_start|>assistant:' -}}
    {%- generation -%}
    {%- if message.reasoning_content %}<think>{{ message.reasoning_content }}</think>{% endif -%}
    {{- text(message.content) -}}
    {%- for call in message.tool_calls -%}
      {%- set given = call.function.arguments -%}
      <tool_call>{"name": "{{ call.function.name }}", "arguments": {{ '' -}}
      {{ given if given is string else given | tojson }}}</tool_call>
    {%- endfor -%}
    {{- '<|eot_id|>' -}}
    {%- endgeneration -%}
  {%- else -%}
    {{- '<|im_start|>' + message.role + ':' + text(message.content) + '<|im_end|>' -}}
  {%- endif -%}
{%- endfor -%}
{%- if add_generation_prompt %}{{ '<|im_start|>assistant:' }}{% endif -%}
"""
MARKERS = ["<think>", "</think>", "<tool_call>", "</tool_call>"]
BOS, EOS, END_OF_REPLY = 2, 3, 6


def plant(*changes):
    """The sound template, with each old text followed by its replacement."""
    template = SOUND
    for old, new in zip(changes[::2], changes[1::2], strict=True):
        assert old in template
        template = template.replace(old, new)
    return template


def write_repo(folder, template=SOUND, *, adds_bos=False, edit=None, files=(), **config):
    tokenizer = Tokenizer.from_file(str(REFERENCE / "velqora" / "tokenizer.json"))
    tokenizer.add_tokens([AddedToken(marker, normalized=False) for marker in MARKERS])
    start = "<|bos|> " * adds_bos
    tokenizer.post_processor = processors.TemplateProcessing(
        single=f"{start}$A", special_tokens=[("<|bos|>", BOS)]
    )
    if edit:
        edit(tokenizer)
    folder.mkdir(exist_ok=True)
    tokenizer.save(str(folder / "tokenizer.json"))
    config = {
        "tokenizer_class": "PreTrainedTokenizerFast",
        "bos_token": "<|bos|>",
        "eos_token": "<|eot_id|>",
        "pad_token": "<|pad|>",
        "chat_template": template,
    } | config
    for name, content in {"tokenizer_config.json": config, **dict(files)}.items():
        text = content if isinstance(content, str) else json.dumps(content)
        (folder / name).write_text(text, "utf-8")
    return folder


def write_rows(path, *rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


def by_name(audit):
    return {finding.name: finding for finding in audit.findings}
