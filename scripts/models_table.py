"""Try well-known models, and print the README's table of what works for each.

Run it from the project's folder, with the `dev` extra and npm: python -m scripts.models_table

Every "yes" comes from comparing with transformers' own rendering of the vendor's template, encoded
by the repo's tokenizer.json. The checks are those of the tests.
"""

import sys
from collections import Counter
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

from hf_tokenizers import load
from hf_tokenizers.assembly.sources import find_source
from hf_tokenizers.audit import audit_repo
from scripts.fetch_test_vocabularies import STOCK_MODELS, read_template, write_stock_repo
from tests.replies import sampling
from tests.templates.chats import PLAIN, REASONED, TOOLS, WITH_TOOLS, make_chats
from tests.templates.corpus import write_stand_in
from tests.templates.laws import check_ids_and_labels
from tests.templates.reference import Stock

# Each with a Hub id, a name in STOCK_MODELS, or else TRL's name for its template.
MODELS = {
    "Qwen3": "qwen3",
    "Llama 3.1": "llama3_1",
    "gpt-oss": "gptoss",
    "DeepSeek V3": "deepseek_v3",
    "Gemma 3": "gemma3",
    "SmolLM2": "HuggingFaceTB/SmolLM2-135M-Instruct",
    "Qwen2.5": "qwen2_5",
    "Qwen3.5": "qwen3_5_think",
    "Qwen3-Coder": "qwen3_coder",
    "Gemma 4": "gemma4_v5",
    "GLM-4-MoE": "glm4moe",
    "Mistral Nemo": "mistral_nemo",
    "Nemotron 3 Nano": "nemotron_3_nano",
    "Olmo 3": "olmo3_instruct",
    "Phi-4": "phi4",
}
ABSENT = "n/a"
RANDOM_CHATS = 100
_PLAIN_NAMES = {"call with content alone": "text beside a call"}
LEGEND = f"""\
"yes" means that the ids equal those of transformers' rendering of the vendor's template, that the
trained tokens are those that the model samples, and that replies are parsed back into the same
messages. A training row also gets the stop token or system text that a template leaves out, as
GLM's and Mistral's do.
"{ABSENT}" means that the template has no such field, so training on one raises an error.
A stand-in vocabulary is a small one with the template's control tokens: it tests the template, but
not the model's own `tokenizer.json`. `python -m scripts.models_table` makes this table, from a
few fixed chats and {RANDOM_CHATS} random ones."""


class Result(NamedTuple):
    vocabulary: str
    ids: str
    labels: str
    tools: str
    reasoning: str
    parsing: str


def open_repo(source: str, folder: Path) -> tuple[Path, str]:
    if "/" in source:
        return find_source(source).folder, "real"
    if source in STOCK_MODELS:
        return write_stock_repo(source, folder), "real"
    return write_stand_in(read_template(source), folder), "stand-in"


def try_model(folder: Path, vocabulary: str) -> Result:
    ours, stock, has = load(folder), Stock(folder), audit_repo(folder).template_has

    def compare(chats: list[Any], *needed: str) -> str:
        counts, wrong = Counter[str](), 0
        for chat in chats:
            try:
                counts += check_ids_and_labels(ours, stock, [chat])
            except AssertionError as error:
                print(f"{folder.name} differs on {error}", file=sys.stderr)
                wrong += 1
        if not all(counts[name] for name in needed):
            return "no"
        return f"differs on {wrong} of {len(chats)} chats" if wrong else "yes"

    random = list(make_chats(RANDOM_CHATS, seed=0))
    plain = [*((chat, None) for chat in PLAIN), *(each for each in random if not each[1])]
    agents = [*((chat, TOOLS) for chat in WITH_TOOLS), *(each for each in random if each[1])]
    tools = reasoning = ABSENT
    if "tool calls" in has:
        tools = compare(agents, "with calls", "labelled")
        if tools == "yes" and "tools" not in has:
            tools = "calls, but no list of tools"
    if "reasoning" in has:
        reasoning = compare([(chat, TOOLS) for chat in REASONED], "equal", "labelled")
    ids, labels = compare(plain, "equal"), compare(plain, "labelled")
    return Result(vocabulary, ids, labels, tools, reasoning, try_parsing(ours))


def try_parsing(tokenizer: Any) -> str:
    """Each reply that the template can write, from a plain answer to calls with awkward values."""
    right, wrong = list[str](), list[str]()
    for name, message in sampling.list_messages(tokenizer).items():
        if each := sampling.sample(tokenizer, message):
            parsed = tokenizer.parse_response(each.ids, prefix=each.prompt, tools=each.tools)
            is_right = sampling.essence(parsed) == sampling.essence(message)
            (right if is_right else wrong).append(_PLAIN_NAMES.get(name, name))
    if "answer" not in right or "call" in wrong:
        return "no"
    return f"yes, except: {', '.join(wrong)}" if wrong else "yes"


def main() -> None:
    print("| Model | Vocabulary | Ids | Labels | Tools | Reasoning | Parsing replies |")
    print("|---" * 7 + "|")
    for model, source in MODELS.items():
        with TemporaryDirectory() as scratch:
            result = try_model(*open_repo(source, Path(scratch, model)))
        print(f"| {' | '.join((model, *result))} |", flush=True)
    print(f"\n{LEGEND}")


if __name__ == "__main__":
    main()
