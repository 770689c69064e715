"""The `hf-tokenizers` command. Each command imports what it needs, so that help is instant."""

import io
import json
import os
import shlex
import sys
from collections.abc import Callable
from contextlib import AbstractContextManager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from rich.console import Console
from typer import Argument, Option

from .terminal import as_text

if TYPE_CHECKING:
    from .publishing.recipes import Recipe

app = typer.Typer(
    help="Chat tokenizers that give the ids a model was trained on, by every route.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
console = Console(highlight=False)
_USER_ERRORS = (OSError, TypeError, ValueError)
_DEMO_FAMILIES = ("velqora", "gpt", "gemma3", "fish", "pulpie")

Repo = Annotated[str, Argument(metavar="REPO", help="A built repo: a folder or a Hub id.")]
Column = Annotated[str | None, Option(help="The column that holds the messages or blocks.")]
TrainOn = Annotated[str, Option(help="What is trained: assistant, last or all.")]
MaxLength = Annotated[int | None, Option(help="Drop whole exchanges to fit this many tokens.")]
Demo = Annotated[bool, Option("--demo", help="Make a small vocabulary on the spot.")]
Force = Annotated[bool, Option("--force", help="Change existing ids, or replace a template.")]
Public = Annotated[bool, Option("--public", help="Make a new repo public, not private.")]
DryRun = Annotated[bool, Option("--dry-run", help="List what a push would change.")]
CreatePr = Annotated[bool, Option("--create-pr", help="Open a pull request.")]
Branch = Annotated[str | None, Option(help="The branch to commit to, made if it is missing.")]
Trust = Annotated[
    bool,
    Option("--trust-remote-code", help="Run the repo's code even if it is not this package's."),
]


def _print_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        print(f"hf-tokenizers {version('hf-tokenizers')}")
        raise typer.Exit


@app.callback()
def _take_global_options(
    version: Annotated[
        bool, Option("--version", callback=_print_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    pass


@app.command()
def train(
    family: Annotated[str, Argument(metavar="FAMILY", help="velqora or gpt.")],
    corpus: Annotated[list[str], Argument(metavar="CORPUS...", help="Text or chat files.")],
    out: Annotated[Path, Option(help="The folder for the vocabulary.")],
    vocab_size: Annotated[int | None, Option(help="Default: 32000 velqora, 28000 gpt.")] = None,
    column: Column = None,
    on_error: Annotated[str, Option(help="At a bad row: stop, or skip and count it.")] = "stop",
    force: Annotated[bool, Option("--force", help="Replace the vocabulary there.")] = False,
) -> None:
    """Train a vocabulary."""
    from .data.readers import read_texts
    from .training import train_vocabulary

    skipped = 0

    def skip(error: ValueError) -> None:
        nonlocal skipped
        skipped += 1
        if skipped == 1:
            _say(f"First row skipped: {error}")

    if on_error not in ("stop", "skip"):
        raise ValueError(f"--on-error is {on_error!r}. Use stop or skip.")
    family = family.lower()
    texts = read_texts(corpus, column=column, on_error=skip if on_error == "skip" else None)
    made = train_vocabulary(family, texts, out, vocab_size=vocab_size, progress=True, force=force)
    if skipped:
        _say(f"Rows skipped: {skipped:,}.")
    _say(f"Wrote {made.path}, with {made.size:,} tokens.")
    _say(f"Next: hf-tokenizers build {family} --source {shlex.quote(str(made.path.parent))}")


@app.command()
def build(
    recipe: Annotated[str, Argument(metavar="FAMILY_OR_RECIPE", help="A name or a .toml file.")],
    source: Annotated[str | None, Option(help="A folder, a vocabulary file or a Hub id.")] = None,
    revision: Annotated[str | None, Option(help="The Hub revision of the source.")] = None,
    demo: Demo = False,
    out: Annotated[Path | None, Option(help="Default: model_repos/NAME.")] = None,
    force: Force = False,
    verify: Annotated[bool, Option(help="Check every route before writing.")] = True,
) -> None:
    """Assemble a repo, and verify it."""
    from .data.files import expand_home
    from .publishing.build import build_repo
    from .publishing.display import print_builds, print_verification
    from .publishing.recipes import find_recipe

    chosen, out = find_recipe(recipe), out and expand_home(out)
    with _waiting(f"Building {chosen.name}"):
        built = build_repo(
            chosen, source=source, revision=revision, demo=demo, out=out, force=force, verify=verify
        )
    if built.verification:
        print_verification(built.verification, console)
    print_builds([built], console)


@app.command()
def verify(
    repo: Repo,
    chats: Annotated[list[str] | None, Option(help="Also check the chats in this file.")] = None,
    column: Column = None,
    revision: Annotated[str | None, Option(help="The Hub revision.")] = None,
    trust_remote_code: Trust = False,
) -> None:
    """Prove that every route gives the same ids."""
    from .publishing.display import print_verification
    from .publishing.verification import verify_repo

    with _waiting("Verifying"):
        result = verify_repo(
            repo,
            chats=chats or (),
            column=column,
            revision=revision,
            trust_remote_code=trust_remote_code,
        )
    print_verification(result, console)
    result.raise_on_failure()


@app.command()
def push(
    folder: Annotated[Path, Argument(metavar="DIR", help="A built repo.")],
    repo_id: Annotated[str, Argument(metavar="REPO_ID", help="owner/name on the Hub.")],
    public: Public = False,
    force: Force = False,
    dry_run: DryRun = False,
    create_pr: CreatePr = False,
    revision: Branch = None,
    trust_remote_code: Trust = False,
) -> None:
    """Verify a repo, then push it to the Hub in one commit."""
    from .publishing.display import print_push, print_verification
    from .publishing.push import push_repo

    with _waiting(f"Verifying, then pushing to {repo_id}"):
        pushed = push_repo(
            folder,
            repo_id,
            public=public,
            force=force,
            dry_run=dry_run,
            create_pr=create_pr,
            revision=revision,
            trust_remote_code=trust_remote_code,
        )
    if pushed.verification:
        print_verification(pushed.verification, console)
    print_push(pushed, console)


@app.command()
def inspect(
    repo: Repo,
    chat_file: Annotated[str, Argument(metavar="CHAT_FILE", help="A file of chats or blocks.")],
    row: Annotated[int, Option(min=1, help="Which row of the file to show.")] = 1,
    html: Annotated[Path | None, Option(help="Write a self-contained page instead.")] = None,
    column: Column = None,
    train_on: TrainOn = "assistant",
    max_length: MaxLength = None,
) -> None:
    """Show a conversation token by token, and what is trained."""
    from .inspection import inspect_file

    view = inspect_file(
        repo, chat_file, row=row, column=column, train_on=train_on, max_length=max_length
    )
    if html is None:
        console.print(view)
    else:
        view.write_html(html)
        _say(f"Wrote {html}")


@app.command()
def encode(
    repo: Repo,
    data: Annotated[list[str], Argument(metavar="DATA...", help="Files, folders or globs.")],
    out: Annotated[Path | None, Option(help="Without it, only check and report.")] = None,
    column: Column = None,
    train_on: TrainOn = "assistant",
    max_length: MaxLength = None,
    cut_replies: Annotated[bool, Option("--cut-replies", help="Also cut into a reply.")] = False,
    pack: Annotated[bool, Option("--pack", help="Fill rows to --max-length.")] = False,
    on_error: Annotated[str, Option(help="At a bad row: stop, or skip and list it.")] = "stop",
    workers: Annotated[int | None, Option(help="Default: one for each core.")] = None,
    scheduler: Annotated[str | None, Option(help="The address of a Dask scheduler.")] = None,
    as_json: Annotated[bool, Option("--json", help="Print the report as JSON.")] = False,
) -> None:
    """Check chat files, and encode them to Parquet."""
    from .data.job import encode_dataset
    from .data.report import print_report

    report = encode_dataset(
        repo,
        data,
        out=out,
        column=column,
        train_on=train_on,
        max_length=max_length,
        cut_replies=cut_replies,
        pack=pack,
        on_error=on_error,
        workers=workers,
        scheduler=scheduler,
        progress=True,
    )
    if as_json:
        print(json.dumps(report.to_dict(), indent=2))
    else:
        print_report(report, console)
    if not report.rows_written:
        raise ValueError("Every row was rejected.")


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
        create_pr: CreatePr = False,
        revision: Branch = None,
    ) -> None:
        """Build and verify recipes. --demo alone builds all five families."""
        from .publishing.build import build_repo
        from .publishing.display import print_builds, print_push
        from .publishing.push import push_repo, require_token

        if owner is not None:
            require_token()
        elif public or dry_run or create_pr or revision:
            raise ValueError("--public, --dry-run, --create-pr and --revision need --push OWNER")
        builds, failures = [], []
        for recipe in _choose_recipes(names, demo, folder):
            try:
                with _waiting(f"Building {recipe.name}"):
                    builds.append(build_repo(recipe, demo=demo, out_parent=folder, force=force))
            except _USER_ERRORS as error:
                failures.append(f"{recipe.name}: {error}")
        print_builds(builds, console)
        if failures:
            raise ValueError("\n".join(failures + ["Nothing was pushed."] * bool(owner)))
        for built in builds if owner is not None else ():
            with _waiting(f"Pushing {built.name}"):
                pushed = push_repo(
                    built.folder,
                    f"{owner}/{built.name}",
                    public=public,
                    force=force,
                    dry_run=dry_run,
                    create_pr=create_pr,
                    revision=revision,
                    verify=False,  # The build has just done so.
                )
            print_push(pushed, console)

    _run(script)


def _choose_recipes(names: list[str] | None, demo: bool, folder: Path) -> list["Recipe"]:
    from .publishing.recipes import find_recipe, read_recipe

    if names or demo:
        return [find_recipe(name, folder) for name in names or _DEMO_FAMILIES]
    recipes = [read_recipe(file) for file in sorted(folder.glob("*.toml"))]
    if waiting := [recipe.name for recipe in recipes if recipe.source is None]:
        _say(f"Left out until their recipes name a `source`: {', '.join(waiting)}.")
    return [recipe for recipe in recipes if recipe.source is not None]


def _waiting(task: str) -> AbstractContextManager[object]:
    return Console(stderr=True).status(as_text(task))


def _say(line: str) -> None:
    console.print(as_text(line), soft_wrap=True)


def _quieten_libraries() -> None:
    # No command needs PyTorch, which takes seconds to import, nor advice on its absence.
    vars(sys)["modules"].setdefault("torch", None)
    os.environ.setdefault("TRANSFORMERS_NO_ADVISORY_WARNINGS", "1")
    os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", "1")  # They would break into ours.


def _run(command: Callable[[], object]) -> None:
    _quieten_libraries()
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):  # Its encoding may lack some characters.
            stream.reconfigure(errors="backslashreplace")
    try:
        command()
    except _USER_ERRORS as error:
        for line in f"Error: {error}".split("\n"):
            Console(stderr=True).print(as_text(line), soft_wrap=True)
        sys.exit(1)


def main() -> None:
    _run(app)
