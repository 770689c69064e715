"""The command behind `scripts/publish.py`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

from .options import Branch, CreatePr, Demo, DifferentIds, DryRun, Force, Public
from .running import USER_ERRORS, console, run, say, waiting

if TYPE_CHECKING:
    from ..publishing.recipes import Recipe

_DEMO_FAMILIES = ("velqora", "gpt", "gemma3", "fish", "pulpie")


def run_publish(folder: Path) -> None:
    """The command behind `scripts/publish.py`, for the recipes in `folder`."""
    script = typer.Typer(
        add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None
    )

    @script.command()
    def publish(
        names: Annotated[list[str] | None, Argument(help="Default: all with a source.")] = None,
        demo: Demo = False,
        owner: Annotated[str | None, Option("--push", help="Push each to OWNER/NAME.")] = None,
        public: Public = False,
        dry_run: DryRun = False,
        force: Force = False,
        allow_different_ids: DifferentIds = False,
        create_pr: CreatePr = False,
        revision: Branch = None,
    ) -> None:
        """Build and verify recipes. --demo alone builds all five families."""
        from ..publishing.build import build_repo
        from ..publishing.display import print_builds, print_push
        from ..publishing.push import push_repo, require_token

        if owner is not None:
            require_token()
        elif public or dry_run or create_pr or revision:
            raise ValueError("--public, --dry-run, --create-pr and --revision need --push OWNER")
        builds, failures = [], []
        for recipe in _choose_recipes(names, demo, folder):
            try:
                with waiting(f"Building {recipe.name}"):
                    builds.append(
                        build_repo(
                            recipe,
                            demo=demo,
                            out_parent=folder,
                            force=force,
                            allow_different_ids=allow_different_ids,
                        )
                    )
            except USER_ERRORS as error:
                failures.append(f"{recipe.name}: {error}")
        print_builds(builds, console)
        if failures:
            raise ValueError("\n".join(failures + ["Nothing was pushed."] * bool(owner)))
        for built in builds if owner is not None else ():
            with waiting(f"Pushing {built.name}"):
                pushed = push_repo(
                    built.folder,
                    f"{owner}/{built.name}",
                    public=public,
                    force=force,
                    allow_different_ids=allow_different_ids,
                    dry_run=dry_run,
                    create_pr=create_pr,
                    revision=revision,
                    verify=False,  # The build has just done so.
                )
            print_push(pushed, console)

    run(script)


def _choose_recipes(names: list[str] | None, demo: bool, folder: Path) -> list[Recipe]:
    from ..publishing.recipes import find_recipe, read_recipe

    if names or demo:
        return [find_recipe(name, folder) for name in names or _DEMO_FAMILIES]
    recipes = [read_recipe(file) for file in sorted(folder.glob("*.toml"))]
    if unsourced := [recipe.name for recipe in recipes if recipe.source is None]:
        say(f"Left out until their recipes name a `source`: {', '.join(unsourced)}.")
    return [recipe for recipe in recipes if recipe.source is not None]
