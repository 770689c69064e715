"""Datasets on the Hugging Face Hub, downloaded file by file into its cache."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from fnmatch import fnmatchcase
from pathlib import Path, PurePosixPath
from urllib.parse import unquote

from .splits import CARD

HUB_PREFIX = "hf:/"  # A `Path` keeps one slash of the two.
_ADDRESS = re.compile(r"hf://?datasets/([^/@]+/[^/@]+)(?:@([^/]+))?/*(.*?)/*")


class HubDataset:
    """`hf://datasets/OWNER/NAME[@REVISION][/PATH]`, where the path is a file, folder or glob."""

    def __init__(self, address: str) -> None:
        from huggingface_hub import HfApi

        if not (match := _ADDRESS.fullmatch(address)):
            raise ValueError(f"{address}: a Hub dataset looks like hf://datasets/OWNER/NAME.")
        self._address, (self._repo, revision, path) = address, match.groups()
        with self._explain_errors():
            info = HfApi().dataset_info(self._repo, revision=revision and unquote(revision))
        self._commit = info.sha  # So that all files come from one state of the dataset.
        names = [file.rfilename for file in info.siblings or ()]
        self.has_card = CARD in names and not path
        self.names = {
            PurePosixPath(name)
            for name in names
            if not path or fnmatchcase(name, path) or name.startswith(f"{path}/")
        }

    def download(self, name: str) -> Path:
        from huggingface_hub import hf_hub_download

        with self._explain_errors():
            return Path(
                hf_hub_download(self._repo, name, repo_type="dataset", revision=self._commit)
            )

    @contextmanager
    def _explain_errors(self) -> Iterator[None]:
        from huggingface_hub import errors

        try:
            yield
            return
        except errors.GatedRepoError:
            problem = "is gated. Accept its terms on its Hub page, and run `hf auth login`"
        except errors.RepositoryNotFoundError:
            problem = "is not on the Hub, or is private. Check the name, or run `hf auth login`"
        except errors.RevisionNotFoundError:
            problem = "names a revision that the dataset does not have"
        except Exception as error:  # The client's transport errors have no base of its own.
            problem = (
                f"could not be downloaded ({type(error).__name__}: {error}). "
                "Check the connection, or download it with `hf download` and give its folder"
            )
        raise ValueError(f"{self._address} {problem}.")
