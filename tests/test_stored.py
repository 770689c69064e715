"""What a released version wrote must load in every later one. Never regenerate these files."""

import json
import shutil
from pathlib import Path

import pytest

from hf_tokenizers import load
from hf_tokenizers.publishing.recipes import read_recipe

TESTS = Path(__file__).parent
STORED = TESTS / "stored" / "version-1"


@pytest.mark.filterwarnings("error")
def test_a_built_repo_still_loads(tmp_path):
    shutil.copy(TESTS / "reference" / "velqora" / "tokenizer.json", tmp_path)
    shutil.copy(STORED / "tokenizer_config.json", tmp_path)
    tokenizer = load(tmp_path)
    row = json.loads((TESTS / "reference" / "vectors.json").read_bytes())["velqora"][0]
    rendered = tokenizer.apply_chat_template(
        row["messages"], add_generation_prompt=True, tokenize=False
    )
    assert tokenizer.build_chatml_ids(row["messages"]) == tokenizer.encode(rendered) == row["ids"]


def test_a_recipe_still_reads():
    recipe = read_recipe(STORED / "recipe.toml")
    assert (recipe.family.name, recipe.revision, recipe.marks) == ("fish", "v1", False)
    assert recipe.format == {"default_system": "Speak.", "roles": None}
    assert (recipe.options, recipe.card) == ({"semantic_count": 1024}, {"title": "Old fish"})
