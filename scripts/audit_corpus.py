"""Audit every vendor's template that TRL ships, and print the table in docs/auditing.md.

Run it from the project's folder, with the `dev` extra: python -m scripts.audit_corpus
"""

from collections import defaultdict
from importlib.metadata import version
from pathlib import Path
from tempfile import TemporaryDirectory

from hf_tokenizers.audit import audit_repo
from hf_tokenizers.audit.findings import KINDS
from tests.templates.corpus import list_templates, write_stand_in

# With a stand-in vocabulary and config, these would describe the stand-in and not the model.
_NOT_OF_THE_TEMPLATE = {
    *("double-bos", "no-bos", "end-token-not-stop", "pad-is-end-token", "missing-token"),
    *("prompt-ids-merge", "autotokenizer-differs", "token-past-embeddings"),
}
_EXAMPLES = 3


def list_examples(templates: list[str]) -> str:
    """The shortest names, which are the best known, and no two from one maker."""
    by_maker = {name[:3]: name for name in sorted(templates, key=len, reverse=True)}
    return ", ".join(f"`{name}`" for name in sorted(by_maker.values(), key=len)[:_EXAMPLES])


def main() -> None:
    if not (templates := list_templates()):
        raise SystemExit("This needs TRL, which the `dev` extra installs.")
    having = defaultdict(list)
    for name, template in templates.items():
        with TemporaryDirectory() as folder:
            audit = audit_repo(write_stand_in(template, Path(folder)))
        if audit.not_checked:
            raise SystemExit(f"{name}: {audit.not_checked}")
        for finding in audit.findings:
            having[finding.name].append(name)
    print(
        f"Of the {len(templates)} templates in TRL {version('trl')}, run by transformers "
        f"{version('transformers')}:\n"
    )
    print("| Finding | Level | Templates | For example |\n|---|---|--:|---|")
    shown = having.keys() - _NOT_OF_THE_TEMPLATE
    for name in sorted(shown, key=lambda name: (KINDS[name].level, -len(having[name]), name)):
        found = having[name]
        print(f"| `{name}` | {KINDS[name].level} | {len(found)} | {list_examples(found)} |")


if __name__ == "__main__":
    main()
