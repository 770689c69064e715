import json
import random
import re

import pytest
from huggingface_hub import ModelCard
from tokenizers import Tokenizer
from transformers import AutoTokenizer

from hf_tokenizers.publishing.recipes import find_recipe, read_recipe
from tests.publishing.folders import REFERENCE, ROOT, build_from_text

RECIPE = """\
version = 1
family = "fish"
source = "them/model"
revision = "v1"
marks = false

[format]
default_system = "Größe"
stop_tokens = ["<|pad|>"]

[options]
num_codebooks = 4

[card]
title = "Mine"
tags = ["speech"]
"""


@pytest.fixture
def read(tmp_path):
    def run(content):
        (file := tmp_path / "mine.toml").write_bytes(
            content if isinstance(content, bytes) else content.encode()
        )
        return read_recipe(file)

    return run


def test_every_key_is_read(read):
    recipe = read(RECIPE)

    assert (recipe.name, recipe.family.name, recipe.marks) == ("mine", "fish", False)
    assert (recipe.source, recipe.revision) == ("them/model", "v1")
    assert recipe.format == {"default_system": "Größe", "stop_tokens": ["<|pad|>"]}
    assert recipe.options == {"num_codebooks": 4}
    assert recipe.card == {"title": "Mine", "tags": ["speech"]}
    assert read(RECIPE.replace("\n", "\r\n").encode("utf-8-sig")) == recipe


def test_the_shipped_recipes_name_their_sources():
    recipes = map(read_recipe, (ROOT / "model_repos").glob("*.toml"))

    assert {recipe.name: recipe.source for recipe in recipes} == {
        "velqora": None,
        "gpt": None,
        "gemma3": "google/gemma-3-1b-it",
        "gemma3-raw": "google/gemma-3-1b-it",
        "fish": "fishaudio/s2-pro",
        "pulpie": "feyninc/pulpie-orange-small",
        "chatml": None,
        "llama3": None,
        "smollm2": "HuggingFaceTB/SmolLM2-135M-Instruct",
    }


@pytest.mark.parametrize("source", ["./words", "words", "../words", "a/b/c", "x/tokenizer.json"])
def test_a_path_is_relative_to_the_recipe(read, tmp_path, source):
    assert read(f'family = "chatml"\nsource = "{source}"').source == tmp_path / source


def test_false_unsets_a_field_that_may_be_absent(read):
    recipe = read('family = "chatml"\n[format]\nreasoning = false\nalternate = false')

    assert recipe.format == {"reasoning": None, "alternate": False}


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("source", "sorce", "unknown key 'sorce'; did you mean `source`"),
        ("stop_tokens", "stop_token", "unknown key 'format.stop_token'"),
        ("num_codebooks", "im_end_id", "unknown key 'options.im_end_id'"),
        ("title", "name", "unknown key 'card.name'"),
        ("version = 1", "version = 2", "version 2 is not known"),
        ("version = 1", 'version = "1"', "`version` must be an integer"),
        ('family = "fish"', "", "`format` needs a built-in `family`"),
        ("marks = false", 'template = "chat.jinja"', "`format` needs"),
        ('"fish"', '"bert"', "no family 'bert'"),
        ("false", '"no"', "`marks` must be true or false"),
        ('"them/model"', '""', "`source` is empty"),
        ('["speech"]', "[1]", "`card.tags` must be a list of strings"),
        ('["<|pad|>"]', '"<|pad|>"', "`stop_tokens` must be a list"),
        ('"v1"', "v1", "line 4"),
    ],
)
def test_a_mistake_is_named_with_its_file(read, old, new, message):
    with pytest.raises(ValueError, match=rf"mine\.toml: .*{re.escape(message)}"):
        read(RECIPE.replace(old, new))


def test_a_file_that_is_no_recipe_is_refused(read):
    for content, message in (
        (RECIPE.encode("utf-16"), "save it as UTF-8"),
        ("a = " + "[" * 5000, "nested too deeply"),
        ("#" * (2 << 20), "1 MiB"),
        ('family = "pulpie"\n[format]\nbos = "x"', "no chat format"),
    ):
        with pytest.raises(ValueError, match=message):
            read(content)


def test_a_name_is_a_file_then_a_recipe_then_a_family(read, tmp_path):
    recipe = read(RECIPE)

    assert find_recipe(tmp_path / "mine.toml") == find_recipe("mine", tmp_path) == recipe
    assert find_recipe("Gemma3", tmp_path).source == "google/gemma-3-1b-it"
    with pytest.raises(ValueError, match=r"gemma is not .*gemma3"):
        find_recipe("gemma", tmp_path)
    with pytest.raises(ValueError, match=r"typo\.toml: no such file"):
        find_recipe("typo.toml")


def test_any_damage_gives_a_recipe_or_a_value_error_with_the_file(read):
    values = ["1", "-1", "nan", "true", "false", '""', '"\\u0000"', f'"{"a" * 300}/b"', "[]"]
    values += ["[[]]", '[""]', "{}", "{a = 1}", "1979-05-27", '"~nobody/x"', "9" * 5000]
    rng, outcomes = random.Random(0), set()
    for _ in range(600):
        lines = RECIPE.splitlines()
        at = rng.randrange(len(lines))
        lines[at] = f"{lines[at].split('=')[0].strip('[]')} = {rng.choice(values)}"
        content = bytearray("\n".join(lines).encode())
        if rng.random() < 0.3:
            content[rng.randrange(len(content))] = rng.randrange(256)
        try:
            outcomes.add(read(bytes(content)).name)
        except ValueError as error:
            outcomes.add("mine.toml" in str(error))

    assert outcomes == {"mine", True}


def test_a_recipes_strings_stay_text_in_the_template(tmp_path):
    text = "{{ 7 * 7 }} {% endif %} {# ' \" \\ \n <|im_end|>"
    recipe = f'family = "velqora"\n[format]\ndefault_system = {json.dumps(text)}'
    out = build_from_text(recipe, tmp_path, REFERENCE / "velqora").folder

    plain = AutoTokenizer.from_pretrained(out, trust_remote_code=False)
    ids = plain.apply_chat_template([{"role": "user", "content": "Hi"}])["input_ids"]

    reference = Tokenizer.from_file(str(REFERENCE / "velqora" / "tokenizer.json"))
    assert text in reference.decode(ids, skip_special_tokens=True)


def test_a_recipes_strings_stay_text_in_the_card(tmp_path):
    text = "x\n---\nlicense: mit\n# Heading <script>1</script> [a](b) ```\x1b\u202e"
    keys = ("title", "description", "license")
    lines = [f"{key} = {json.dumps(text)}" for key in keys] + [f"tags = [{json.dumps(text)}]"]
    recipe = "\n".join(['family = "velqora"', "[card]", *lines])
    out = build_from_text(recipe, tmp_path, REFERENCE / "velqora").folder

    card = ModelCard.load(out / "README.md")

    assert (card.data.license, card.data.tags) == (text, ["tokenizer", text])
    assert card.text.count(r"\# Heading &lt;script&gt;1&lt;/script&gt; \[a\](b) \`\`\`") == 3
    assert "<script>" not in card.text and "\n---" not in card.text
    assert "\x1b" not in card.text and "\u202e" not in card.text


@pytest.mark.parametrize("family", ["velqora", "pulpie"])
def test_the_cards_example_runs_and_shows_its_own_result(demo_repo, monkeypatch, family):
    monkeypatch.chdir(demo_repo(family))
    example = re.search(r"```python\n(.*?)```", ModelCard.load("README.md").text, re.DOTALL)[1]

    exec(example, names := {})

    assert f"# {names.get('prompt') or names['chunk'].input_ids}\n" in example
