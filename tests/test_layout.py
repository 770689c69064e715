"""Imports point one way, and the code that repos carry stays plain."""

import ast
import sys
from importlib.util import resolve_name
from pathlib import Path

import pytest

PACKAGE = Path(__file__).parents[1] / "hf_tokenizers"
LAYERS = "runtime terminal assembly loading data inspection audit training publishing cli __init__"
FILES = [file.relative_to(PACKAGE) for file in sorted(PACKAGE.rglob("*.py"))]


def list_imports(file):
    package = ".".join(["hf_tokenizers", *file.parts[:-1]])
    for node in ast.walk(ast.parse((PACKAGE / file).read_bytes())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            module = resolve_name("." * node.level + (node.module or ""), package)
            yield from (f"{module}.{alias.name}" for alias in node.names)


def test_imports_point_one_way():
    rank = LAYERS.split().index
    for file in FILES:
        for name in list_imports(file):
            if name.startswith("hf_tokenizers."):
                assert rank(name.split(".")[1]) <= rank(Path(file.parts[0]).stem), (file, name)


def test_the_runtime_needs_transformers_alone():
    allowed = sys.stdlib_module_names | {"hf_tokenizers", "numpy", "tokenizers", "transformers"}
    allowed |= {"jinja2", "regex"}  # transformers needs these itself, for templates and replies.
    allowed -= {"ctypes", "http", "pickle", "socket", "subprocess", "urllib"}
    files = [file for file in FILES if file.parts[0] == "runtime"]
    assert {name.split(".")[0] for file in files for name in list_imports(file)} <= allowed


@pytest.mark.parametrize(
    "entry", ["chat", "template", "fish", "gemma3", "gpt", "pulpie", "velqora"]
)
def test_an_entry_module_imports_every_helper_itself(entry):
    def list_helpers(module):
        names = list_imports(Path("runtime", f"{module}.py"))
        return {name.split(".")[2] for name in names if name.startswith("hf_tokenizers.")}

    direct = list_helpers(f"tokenization_{entry}")
    assert set().union(*map(list_helpers, direct)) <= direct
