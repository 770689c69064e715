import pytest

from hf_tokenizers.data.job import shards
from hf_tokenizers.data.reading import records
from tests.data.samples import make_chats, write_jsonl


@pytest.fixture
def small_shards(monkeypatch):
    monkeypatch.setattr(records, "PIECE_BYTES", 2000)
    monkeypatch.setattr(shards, "SHARD_BYTES", 8000)
    monkeypatch.setattr(shards, "_PACKED_BYTES_PER_POSITION", 0)


@pytest.fixture
def chats_file(tmp_path):
    return write_jsonl(tmp_path / "chats.jsonl", make_chats(200))


@pytest.fixture
def repo(demo_repo):
    return str(demo_repo("velqora"))
