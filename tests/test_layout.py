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


# What only a backend of `tokenizers` or fastokens has, or one of its steps or encodings.
ENGINE_ATTRIBUTES = {
    *("token_to_id", "id_to_token", "get_added_tokens_decoder", "get_vocab_size", "to_str"),
    *("encode_batch", "encode_batch_fast", "encode_batch_flat", "encode_special_tokens"),
    *("normalizer", "normalize_str", "piece_normalizer", "pre_tokenizer", "post_processor"),
    *("no_truncation", "no_padding", "enable_truncation", "enable_padding", "__getstate__"),
}


def list_engine_uses(source):
    """Imports of an engine, attributes of a backend, and names that only a backend has."""
    for node in ast.walk(ast.parse(source)):
        match node:
            case ast.Import(names=aliases):
                modules = [alias.name for alias in aliases]
            case ast.ImportFrom(module=module, level=0):
                modules = [module]
            case ast.Call(func=ast.Name("import_module"), args=[ast.Constant(module), *_]):
                modules = [module]
            case ast.Attribute(value=ast.Attribute(attr="backend_tokenizer" | "_tokenizer")):
                yield node.attr
                continue
            case ast.Attribute(attr=name) if name in ENGINE_ATTRIBUTES:
                yield name
                continue
            case _:
                continue
        yield from (name for name in modules if name.split(".")[0] in ("tokenizers", "fastokens"))


def test_one_file_knows_the_engines():
    uses = {
        file.name: {*list_engine_uses(file.read_bytes())} for file in PACKAGE.glob("runtime/*.py")
    }
    assert {"tokenizers", "fastokens"} <= uses.pop("engines.py")
    assert {name: found for name, found in uses.items() if found} == {}


@pytest.mark.parametrize(
    "source",
    [
        "import tokenizers.models as models",
        "from fastokens import Tokenizer",
        "import_module('fastokens')",
        "self.backend_tokenizer.encode(text)",
        "backend.token_to_id(token)",
    ],
)
def test_a_use_of_an_engine_is_found(source):
    assert list(list_engine_uses(source))
