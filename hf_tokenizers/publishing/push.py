"""Pushing a built repo to the Hub: verified first, then one commit or no change at all."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Literal

from huggingface_hub import CommitOperationAdd, CommitOperationDelete, HfApi, errors, get_token
from huggingface_hub.utils import filter_repo_objects

from ..assembly.sources import is_hub_id
from ..loading import load
from .installation import list_files
from .replacement import READ_PATTERNS, Consent, Replacement, holds_model, plan_replacement
from .repo_files import list_tokenizer_files
from .signals import terminating_gently
from .verification import Verification, verify_repo

_UNCHANGED = "Nothing was changed."
_REFUSALS = {
    401: "the Hub does not accept your token; run `hf auth login`, or mend HF_TOKEN",
    403: "your token may not write there; check the name, use a write token, or pass --create-pr",
    409: "the name is taken, by a repo or branch that is new or that your token cannot see",
    412: "somebody committed while this push was on its way; look at that, and push again",
}


@dataclass(frozen=True)
class Push:
    repo_id: str
    dry_run: bool
    creates: str | None  # The repo or branch that the push has to make.
    changes: dict[str, str]  # Each file's "add", "change" or "delete".
    notes: list[str]
    verification: Verification | None
    url: str | None  # Of the commit or pull request, if one was made.


@dataclass(frozen=True)
class _Destination:
    """A repo as it was at one commit, which the push then names as its parent."""

    commit: str | None = None  # None where there is no repo yet.
    names: tuple[str, ...] = ()
    private: bool = False
    new_branch: str | None = None


def require_token() -> str:
    if not (token := get_token()):
        raise ValueError(
            "pushing needs a Hugging Face write token; run `hf auth login`, or set HF_TOKEN"
        )
    if not (token.isascii() and token.isprintable()):
        raise ValueError(f"your token holds a stray character; copy it again. {_UNCHANGED}")
    return token


def push_repo(
    folder: str | Path,
    repo_id: str,
    *,
    public: bool = False,
    force: bool = False,
    allow_different_ids: bool = False,
    dry_run: bool = False,
    create_pr: bool = False,
    revision: str | None = None,
    trust_remote_code: bool = False,
    verify: bool = True,
) -> Push:
    """Put the folder's tokenizer in a Hub repo. Without `verify`, the caller has just done that."""
    if not (folder := Path(folder)).is_dir():
        raise ValueError(f"{folder}: no such folder; give the one that `hf-tokenizers build` wrote")
    if not is_hub_id(repo_id):
        raise ValueError(f"{repo_id!r:.120} is not a Hub id, which looks like owner/name")
    files, api = list_tokenizer_files(folder), HfApi(token=require_token())
    verification = verify_repo(folder, trust_remote_code=trust_remote_code) if verify else None
    if verification:
        verification.raise_on_failure()
    tokenizer, consent = load(folder), Consent(force, allow_different_ids)
    with TemporaryDirectory() as scratch:
        with _explaining(api, repo_id, lambda _: _UNCHANGED):
            there = _look_up(api, repo_id, revision, create_pr)
            old = _download(api, repo_id, there, files, Path(scratch))
        try:
            plan = plan_replacement(folder, tokenizer, old, there.names, consent)
        except ValueError as error:
            raise ValueError(f"{repo_id}: {error}".replace(str(old), repo_id)) from None
        changes = _list_changes(plan, old, there.names)
    notes = [note.replace(str(old), repo_id) for note in plan.notes]
    if holds_model(list_files(folder)):
        notes.append(f"Only the tokenizer in {folder} is pushed, not the model.")
    if public and there.private:
        notes.append("The repo stays private, since --public applies only to a new one.")
    creates = there.new_branch and f"the branch {there.new_branch}"
    if there.commit is None:
        creates = f"a {'public' if public else 'private'} repo" + f" and {creates}" * bool(creates)
    url = None
    if (changes or creates) and not dry_run:
        url = _Commit(api, repo_id, revision, create_pr).make(there, plan, changes, public)
    return Push(repo_id, dry_run, creates, changes, notes, verification, url)


def _look_up(api: HfApi, repo_id: str, revision: str | None, create_pr: bool) -> _Destination:
    try:
        info, new_branch = api.repo_info(repo_id, revision=revision), None
    except errors.GatedRepoError:  # A kind of RepositoryNotFoundError, for a repo that exists.
        raise
    except errors.RepositoryNotFoundError:
        info, new_branch = None, None if revision == "main" else revision
    except errors.RevisionNotFoundError:
        info, new_branch = api.repo_info(repo_id), revision
    if new_branch and (create_pr or new_branch.startswith("refs/")):
        raise _Refusal(f"it has no revision {revision!r}; check its spelling")
    if info is None:
        return _Destination(new_branch=new_branch)
    names = api.list_repo_files(repo_id, revision=info.sha)
    return _Destination(info.sha, tuple(names), bool(info.private), new_branch)


def _download(
    api: HfApi, repo_id: str, there: _Destination, files: list[str], scratch: Path
) -> Path:
    """Into a cache of its own: the user's would be left with half a snapshot."""
    patterns = [*READ_PATTERNS, *files]
    if not any(filter_repo_objects(there.names, allow_patterns=patterns)):
        return scratch
    snapshot = api.snapshot_download(
        repo_id, revision=there.commit, cache_dir=scratch, allow_patterns=patterns
    )
    return Path(str(snapshot))


def _list_changes(plan: Replacement, old: Path, old_names: tuple[str, ...]) -> dict[str, str]:
    changes = dict.fromkeys(plan.delete, "delete")
    for name, content in plan.write.items():
        if name not in old_names:
            changes[name] = "add"
        elif (old / name).read_bytes() != content:
            changes[name] = "change"
    return dict(sorted(changes.items()))


class _Commit:
    """The requests that write. A repo or branch made for a commit that fails is taken back."""

    def __init__(self, api: HfApi, repo_id: str, revision: str | None, create_pr: bool) -> None:
        self.api, self.repo_id, self.revision, self.create_pr = api, repo_id, revision, create_pr
        self.parent: str | None = None
        # Noted before the request, which may take effect even if its answer never arrives.
        self.making: Literal["repo", "branch"] | None = None
        self.made = self.sent = False

    def make(
        self, there: _Destination, plan: Replacement, changes: dict[str, str], public: bool
    ) -> str | None:
        api, repo_id = self.api, self.repo_id
        additions = [CommitOperationAdd(n, plan.write[n]) for n in changes if n in plan.write]
        deletions = [CommitOperationDelete(name) for name in plan.delete]
        with terminating_gently(), _explaining(api, repo_id, self._take_back):
            self._create(there, public)
            if not changes:
                return None
            # The client would silently leave out whatever the repo's own .gitignore matches.
            api.preupload_lfs_files(
                repo_id,
                additions,
                revision=self.revision,
                create_pr=self.create_pr,
                free_memory=False,
                gitignore_content="# Nothing is ignored.\n",
            )
            self.sent = True
            commit = api.create_commit(
                repo_id,
                [*additions, *deletions],
                commit_message="Publish the tokenizer built by hf-tokenizers",
                revision=self.revision,
                create_pr=self.create_pr,
                parent_commit=self.parent,
            )
        return commit.pr_url or commit.commit_url

    def _create(self, there: _Destination, public: bool) -> None:
        api, repo_id, self.parent = self.api, self.repo_id, there.commit
        if there.commit is None:
            self.making = "repo"
            api.create_repo(repo_id, private=not public)
            self.made = True
            self.parent = api.repo_info(repo_id).sha
        if branch := there.new_branch:
            self.making = self.making or "branch"
            api.create_branch(repo_id, branch=branch, revision=self.parent)
            self.made = True

    def _take_back(self, refused: bool) -> str:
        """Returns what state the repo is left in."""
        if self.sent and not refused:
            left = f" The new {self.making} is there either way." if self.making else ""
            return f"The commit was made whole or not at all; push again to make sure.{left}"
        if self.making is None or (refused and not self.made):
            return _UNCHANGED
        try:
            if self._delete_if_untouched():
                return _UNCHANGED
        except errors.RepositoryNotFoundError, errors.RevisionNotFoundError:
            return _UNCHANGED
        except Exception:  # The first error is the one to report.
            pass
        state = "is still there" if self.made else "may have been made"
        return f"No file was pushed, but the new {self.making} {state}; push again to fill it."

    def _delete_if_untouched(self) -> bool:
        api, repo_id = self.api, self.repo_id
        if self.making == "repo":
            if untouched := set(api.list_repo_files(repo_id)) <= {".gitattributes"}:
                api.delete_repo(repo_id)
        elif untouched := api.repo_info(repo_id, revision=self.revision).sha == self.parent:
            api.delete_branch(repo_id, branch=str(self.revision))
        return untouched


class _Refusal(Exception):
    """A reason of our own, to be reported like the Hub's."""


@contextmanager
def _explaining(api: HfApi, repo_id: str, settle: Callable[[bool], str]) -> Iterator[None]:
    """The client's own messages are never shown, since they can quote a request's headers."""
    try:
        yield
    except KeyboardInterrupt as interruption:
        interruption.add_note(f"The push to {repo_id} was interrupted. {settle(False)}")
        raise
    except Exception as error:  # The client's transport and uploader have no common base.
        reason, refused = _find_reason(error)
        message = f"cannot push to {repo_id}: {reason}. {settle(refused)}"
        raise ValueError(message.replace(str(api.token), "[token]")) from None


def _find_reason(error: BaseException) -> tuple[str, bool]:
    """Why a request failed, and whether it is certain that it had no effect."""
    if isinstance(error, errors.HfHubHTTPError):
        status = error.response.status_code
        reason = _REFUSALS.get(status, f"the Hub answered with status {status}")
        said = f" (the Hub says: {error.server_message})" if error.server_message else ""
        return reason + said, status < 500
    if isinstance(error, errors.OfflineModeIsEnabled):
        return "HF_HUB_OFFLINE is set; unset it", True
    # The client raises a plain ValueError for a card or a file that the Hub will not take.
    if isinstance(error, _Refusal) or type(error) is ValueError:
        return str(error), True
    if isinstance(error, RuntimeError) and error.__cause__:  # The uploader wraps its errors.
        return _find_reason(error.__cause__)
    return f"the connection failed ({type(error).__name__}); check the network", False
