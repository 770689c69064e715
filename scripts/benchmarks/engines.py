"""fastokens for the peers, kept apart from ours."""

import shutil
from functools import cache
from importlib.util import module_from_spec, spec_from_file_location
from pathlib import Path
from tempfile import TemporaryDirectory
from types import ModuleType

from fastokens import _native


@cache
def import_fastokens(owner: str) -> ModuleType:
    """A copy of the library for one side alone.

    fastokens keeps its word caches in its threads, and all its instances share those. A copy of
    the file has threads and caches of its own, so sides that take turns do not disturb each other.
    """
    with TemporaryDirectory() as scratch:
        file = shutil.copy(_native.__file__, Path(scratch))
        spec = spec_from_file_location(f"fastokens_for_{owner}._native", file)
        if spec is None or spec.loader is None:
            raise ImportError(f"{file} is not a module")
        module = module_from_spec(spec)
        spec.loader.exec_module(module)
    return module
