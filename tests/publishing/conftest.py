import pytest

from tests.publishing.folders import VENDOR_TEMPLATE, make_stock_files, write_folder
from tests.publishing.stand_in import serve_hub

hub = pytest.fixture(serve_hub, name="hub")


@pytest.fixture(autouse=True)
def _skip_syncing(monkeypatch):
    """Waiting for the disk would take a third of these tests' time, and none cuts the power."""
    monkeypatch.setattr("os.fsync", lambda descriptor: None)


@pytest.fixture(scope="session")
def stock(tmp_path_factory):
    return make_stock_files(tmp_path_factory.mktemp("stock"))


@pytest.fixture
def checkpoint(stock, tmp_path):
    return write_folder(tmp_path / "checkpoint", stock[0])


@pytest.fixture
def vendor(checkpoint):
    """A stock chat model, with a template of its own."""
    return write_folder(checkpoint, {"chat_template.jinja": VENDOR_TEMPLATE})
