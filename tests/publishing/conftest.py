import pytest

from tests.publishing.folders import make_stock_files, write_folder
from tests.publishing.stand_in import serve_hub

hub = pytest.fixture(serve_hub, name="hub")


@pytest.fixture(scope="session")
def stock(tmp_path_factory):
    return make_stock_files(tmp_path_factory.mktemp("stock"))


@pytest.fixture
def checkpoint(stock, tmp_path):
    return write_folder(tmp_path / "checkpoint", stock[0])
