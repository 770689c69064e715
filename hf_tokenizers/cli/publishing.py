"""The `build`, `verify` and `push` commands."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from .options import (
    Branch,
    Column,
    Config,
    CreatePr,
    Demo,
    DifferentIds,
    DryRun,
    Force,
    Map,
    Public,
    Repo,
    Split,
    Trust,
)
from .running import console, waiting


def build(
    recipe: Annotated[
        str, Argument(metavar="SOURCE", help="A model's folder or Hub id, a family, or a recipe.")
    ],
    source: Annotated[str | None, Option(help="The vocabulary for a family or recipe.")] = None,
    revision: Annotated[str | None, Option(help="The Hub revision of the source.")] = None,
    demo: Demo = False,
    out: Annotated[Path | None, Option(help="Default: model_repos/NAME.")] = None,
    force: Force = False,
    allow_different_ids: DifferentIds = False,
    verify: Annotated[bool, Option(help="Verify the repo before writing.")] = True,
) -> None:
    """Make a repo of any chat model, or of a family or recipe, and verify it."""
    from ..data.reading import expand_home
    from ..publishing.build import build_repo
    from ..publishing.display import print_builds, print_verification
    from ..publishing.recipes import find_recipe

    chosen, out = find_recipe(recipe), out and expand_home(out)
    with waiting(f"Building {chosen.name}"):
        built = build_repo(
            chosen,
            source=source,
            revision=revision,
            demo=demo,
            out=out,
            force=force,
            allow_different_ids=allow_different_ids,
            verify=verify,
        )
    if built.verification:
        print_verification(built.verification, console)
    print_builds([built], console)


def verify(
    repo: Repo,
    chats: Annotated[list[str] | None, Option(help="Also check the chats in this file.")] = None,
    column: Column = None,
    columns: Map = None,
    split: Split = None,
    config: Config = None,
    revision: Annotated[str | None, Option(help="The Hub revision.")] = None,
    trust_remote_code: Trust = False,
) -> None:
    """Check that a built repo gives the same ids however it is used."""
    from ..data.reading import parse_map
    from ..publishing.display import print_verification
    from ..publishing.verification import verify_repo

    with waiting("Verifying"):
        result = verify_repo(
            repo,
            chats=chats or (),
            column=column,
            columns=parse_map(columns),
            split=split,
            config=config,
            revision=revision,
            trust_remote_code=trust_remote_code,
        )
    print_verification(result, console)
    result.raise_on_failure()


def push(
    folder: Annotated[Path, Argument(metavar="DIR", help="A built repo.")],
    repo_id: Annotated[str, Argument(metavar="REPO_ID", help="owner/name on the Hub.")],
    public: Public = False,
    force: Force = False,
    allow_different_ids: DifferentIds = False,
    dry_run: DryRun = False,
    create_pr: CreatePr = False,
    revision: Branch = None,
    trust_remote_code: Trust = False,
) -> None:
    """Verify a repo, then push it to the Hub in one commit."""
    from ..publishing.display import print_push, print_verification
    from ..publishing.push import push_repo

    with waiting(f"Verifying, then pushing to {repo_id}"):
        pushed = push_repo(
            folder,
            repo_id,
            public=public,
            force=force,
            allow_different_ids=allow_different_ids,
            dry_run=dry_run,
            create_pr=create_pr,
            revision=revision,
            trust_remote_code=trust_remote_code,
        )
    if pushed.verification:
        print_verification(pushed.verification, console)
    print_push(pushed, console)
