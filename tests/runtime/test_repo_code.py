"""The entry module of a repo names every other module, which transformers 4 needs."""

import pytest
from transformers import AutoTokenizer
from transformers.dynamic_module_utils import get_relative_imports

from hf_tokenizers import load
from hf_tokenizers.publishing.repo_files import list_foreign_code
from hf_tokenizers.runtime.repo_code import collect_code
from tests.publishing.folders import copy_folder, read_code, write_folder


def test_the_entry_module_follows_the_imports(tmp_path):
    files = {"entry.py": "from .near import a\r\n", "near.py": "from .far import a\n"}
    write_folder(tmp_path, files | {"far.py": "a = 1\n", "unused.py": ""})

    code = collect_code(tmp_path / "entry.py")

    assert sorted(code) == ["entry.py", "far.py", "near.py"]
    write_folder(tmp_path, code)
    assert sorted(get_relative_imports(tmp_path / "entry.py")) == ["far", "near"]
    assert collect_code(tmp_path / "entry.py") == code


@pytest.mark.parametrize("name", ["chatml", "gemma3", "pulpie"])
def test_saving_writes_the_code_that_the_build_wrote(demo_repo, tmp_path, name):
    repo = demo_repo(name)
    load(repo).save_pretrained(tmp_path / "installed")
    AutoTokenizer.from_pretrained(repo, trust_remote_code=True).save_pretrained(tmp_path / "own")

    assert read_code(tmp_path / "installed") == read_code(tmp_path / "own") == read_code(repo)
    assert list_foreign_code(repo) == []


@pytest.mark.parametrize("line", ["print()\n", "else:\n    print()\n", "    from .x import y; z\n"])
def test_code_after_the_listing_is_foreign(demo_repo, tmp_path, line):
    repo = write_folder(copy_folder(demo_repo("chatml"), tmp_path), {"x.py": ""})
    with (repo / "tokenization_chat.py").open("a") as entry:
        entry.write(line)

    assert "tokenization_chat.py" in list_foreign_code(repo)
