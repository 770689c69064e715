"""Which files of a folder are a built tokenizer's, and whose code they hold."""

import re
from pathlib import Path

from transformers.dynamic_module_utils import get_relative_imports

from ..assembly.tokenizer_files import (
    CONFIG,
    GENERATION_CONFIG,
    TEMPLATE_PATTERNS,
    TOKENIZER_JSON,
    TOKENIZER_MODEL,
    read_json,
)
from ..runtime.tokenization_gpt import MODEL_FILE
from .build_record import BUILD_RECORD, is_released_code

REFERENCES = "reference_conversations.json"


def list_tokenizer_files(folder: Path) -> list[str]:
    """The files that make the tokenizer, in a folder that may also hold a model."""
    vocabularies = (TOKENIZER_JSON, TOKENIZER_MODEL, MODEL_FILE)
    data = (*vocabularies, CONFIG, GENERATION_CONFIG, BUILD_RECORD, REFERENCES)
    found = (file for pattern in (*data, *TEMPLATE_PATTERNS) for file in folder.glob(pattern))
    names = (file.relative_to(folder).as_posix() for file in found if file.is_file())
    return sorted({*names, *list_code(folder)})


def list_code(folder: Path) -> list[str]:
    """The modules that `trust_remote_code=True` would run."""
    config = read_json(folder / CONFIG)
    if "tokenizer_family" not in config:
        raise ValueError(
            f"{folder} was not built by hf-tokenizers; run `hf-tokenizers build` first"
        )
    auto_map = config.get("auto_map")
    slots = auto_map.get("AutoTokenizer") if isinstance(auto_map, dict) else None
    if not isinstance(slots, list) or not all(re.fullmatch(r"\w+\.\w+", str(s)) for s in slots):
        raise ValueError(f"{folder / CONFIG}: auto_map must name two classes in this repo's code")
    pending, files = [slot.split(".")[0] for slot in slots], set()
    while pending:
        if (name := f"{pending.pop()}.py") not in files:
            if Path(name).name != name or not (folder / name).is_file():
                raise ValueError(f"{folder} lacks {name}, which its code needs; build it again")
            files.add(name)
            pending += get_relative_imports(folder / name)
    return sorted(files)


def list_foreign_code(folder: Path) -> list[str]:
    """The modules that are not this package's own, line ends aside."""
    return [name for name in list_code(folder) if not is_released_code(folder / name)]
