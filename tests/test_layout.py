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


# What transformers brings with it. It needs jinja2 and regex itself, for templates and replies.
LIBRARIES = {"jinja2", "numpy", "regex", "tokenizers", "transformers"}
# The parts of the standard library that reach the network, or run programs or text as code.
UNSAFE_MODULES = {
    *("asyncio", "ftplib", "http", "smtplib", "socket", "socketserver", "ssl", "urllib", "xmlrpc"),
    *("ctypes", "multiprocessing", "nt", "posix", "pty", "subprocess", "webbrowser"),
    *("builtins", "code", "codeop", "marshal", "pdb", "pickle", "shelve", "timeit"),
    *("imp", "pkgutil", "pydoc", "runpy", "zipimport"),
}
UNSAFE_BUILTINS = {"eval", "exec", "compile", "__import__", "__builtins__", "breakpoint"}
# Modules that can also do such things, with the only members that may be used.
SAFE_MEMBERS = {
    "os": {"PathLike", "cpu_count", "environ", "fspath", "getenv", "path", "register_at_fork"},
    "importlib": {"import_module"},
    "transformers.dynamic_module_utils": {"get_relative_import_files", "get_relative_imports"},
}
# Optional libraries, which would keep a repo from loading if a statement imported them.
DYNAMIC_IMPORTS = {"fastokens", "sentencepiece", "sentencepiece.sentencepiece_model_pb2"}


def list_unsafe_code(source):
    """Each import or expression by which a module of the runtime could run other code.

    It keeps our own code plain enough to read. It is no sandbox for a stranger's.
    """
    tree = ast.parse(source)
    parents = {child: node for node in ast.walk(tree) for child in ast.iter_child_nodes(node)}
    origins = {}  # The dotted name behind each imported name.
    for node in ast.walk(tree):
        if isinstance(node, (ast.Import, ast.ImportFrom)):
            for name, origin, imported in list_bindings(node):
                origins.setdefault(name, set()).add(origin)
                if not may_import(imported):
                    yield ast.unparse(node)
    for node in ast.walk(tree):
        if isinstance(node, ast.Attribute) and node.attr in {"__builtins__", "__import__", "os"}:
            yield ast.unparse(node)
        if not isinstance(node, ast.Name):
            continue
        if node.id in UNSAFE_BUILTINS:
            yield node.id
        whole, attributes = node, []
        while isinstance(parents[whole], ast.Attribute):
            whole = parents[whole]
            attributes.append(whole.attr)
        for origin in origins.get(node.id, ()):
            if not may_use(".".join([origin, *attributes]), parents[whole]):
                yield ast.unparse(parents[whole])


def list_bindings(node):
    """For each name that an import binds: the name, what it stands for, and what is imported."""
    for alias in node.names:
        if isinstance(node, ast.ImportFrom):
            imported = f"{'.' * node.level}{node.module or ''}.{alias.name}"
            yield alias.asname or alias.name, imported, imported
        elif alias.asname:
            yield alias.asname, alias.name, alias.name
        else:
            package = alias.name.split(".")[0]
            yield package, package, alias.name


def may_import(name):
    package, *members = name.split(".")
    # Another module's own import of one of these would hide what it is.
    if {"*", "os", "importlib", "sys", *UNSAFE_BUILTINS}.intersection(members):
        return False
    if not package:  # transformers finds no other relative import than `from .x import y`.
        return len(members) == 2 and all(members) and members[1] != "import_module"
    allowed = (sys.stdlib_module_names | LIBRARIES) - UNSAFE_MODULES
    return package in allowed and is_safe_member(name)


def is_safe_member(name):
    for module, members in SAFE_MEMBERS.items():
        if name.startswith(f"{module}."):
            return name.removeprefix(f"{module}.").split(".")[0] in members
    return True


def may_use(name, parent):
    """Whether an imported thing may stand in the expression `parent`."""
    if name.startswith("importlib.import_module"):
        match parent:
            case ast.Call(args=[ast.Constant(module)], keywords=[]):
                return module in DYNAMIC_IMPORTS
        return False
    if name.startswith("sys.modules"):  # Only to find the module that defines a class.
        match parent:
            case ast.Subscript(slice=ast.Attribute(attr="__module__")):
                return True
        return False
    # A module that is passed on whole, as to `getattr`, would hide which member is used.
    return name not in {"sys", *SAFE_MEMBERS} and is_safe_member(name)


def test_the_runtime_needs_transformers_alone_and_runs_no_other_code():
    assert find_in_runtime(list_unsafe_code) == {}


def find_in_runtime(list_findings):
    files = PACKAGE.glob("runtime/*.py")
    findings = {file.name: set(list_findings(file.read_bytes())) for file in files}
    return {name: found for name, found in findings.items() if found}


@pytest.mark.parametrize(
    "source",
    [
        "eval(text)",
        "exec(text)",
        "compile(text, '', 'exec')",
        "run = exec",
        "__import__('math')",
        "__builtins__['eval'](text)",
        "import builtins",
        "from builtins import eval as read",
        "import os; os.system(text)",
        "import os as system; system.popen(text)",
        "import os.path; os.execv(text, [])",
        "import os; getattr(os, 'system')",
        "from os import system",
        "from os import posix_spawn as start",
        "from os import *",
        "from .text_encoder import os",
        "import shutil; shutil.os.system(text)",
        "import sys; sys.modules['os']",
        "def f():\n    import subprocess",
        "import requests",
        "import hf_tokenizers.loading",
        "from ..assembly import sources",
        "from . import engines",
        "from importlib import import_module; import_module('os')",
        "from importlib import import_module as get; get(name)",
        "from importlib import import_module; get = import_module",
        "from importlib import import_module; import_module('.x', 'fastokens')",
        "import importlib; importlib.import_module('fastokens' + name)",
        "from importlib.util import spec_from_file_location",
        "from transformers.dynamic_module_utils import get_class_in_module",
    ],
)
def test_unsafe_code_is_found(source):
    assert list(list_unsafe_code(source))


@pytest.mark.parametrize(
    "source",
    [
        "import re; re.compile(text)",
        "backend.compile(); chat.system",
        "import os; os.environ.get('A')",
        "from os.path import basename; basename(path)",
        "import sys; sys.modules[cls.__module__].__file__",
        "from importlib import import_module; import_module('fastokens').Tokenizer",
        "from .engines import Pipeline",
        "text = 'eval(os.system)'",
    ],
)
def test_plain_code_passes(source):
    assert list(list_unsafe_code(source)) == []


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
    assert list(find_in_runtime(list_engine_uses)) == ["engines.py"]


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
