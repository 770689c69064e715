"""Train a new vocabulary for the `velqora` or `gpt` family."""

import io
import re
import tempfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain
from pathlib import Path

import sentencepiece
from rich.console import Console
from rich.progress import Progress, SpinnerColumn, TextColumn, TimeElapsedColumn
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers

from .data.reading import expand_home

VELQORA_TOKENS = [
    f"<|{name}|>" for name in ("unk", "pad", "bos", "eos", "im_start", "im_end", "eot_id")
]
GPT_MARKERS = ["<|im_start|>", "<|im_end|>"]

# Both trainers set memory aside for the size asked for, whatever the corpus.
MAX_VOCAB_SIZE = 2_000_000
MAX_RESERVED = 10_000

# SentencePiece skips long lines and holds positions in 16 bits, and both trainers are slow on
# one endless word. So long texts are cut, where possible before a space, which no token spans.
_PASSAGE_LENGTH = 16_000
_PASSAGE = re.compile(
    rf".{{1,{_PASSAGE_LENGTH}}}(?:\Z|(?<=\S)(?= ))|.{{{_PASSAGE_LENGTH}}}", re.DOTALL
)


@dataclass(frozen=True)
class TrainedVocabulary:
    """The file written and its number of tokens, which a small corpus leaves below the target."""

    path: Path
    size: int


def train_vocabulary(
    family: str,
    texts: Iterable[str],
    out: Path,
    *,
    vocab_size: int | None = None,
    special_tokens: Sequence[str] = (),
    reserve: int = 0,
    progress: bool = False,
    force: bool = False,
) -> TrainedVocabulary:
    """Train on `texts` and write the family's vocabulary file into the folder `out`.

    The same texts give the same bytes. A vocabulary already in `out` is replaced only with `force`.

    `special_tokens` take the ids after the family's own, for a chat template that needs more, such
    as one with tools. `reserve` adds that many spare ones, `<|reserved_0|>` and so on, which a
    later template can use without resizing the model. Both count towards `vocab_size`.
    """
    if family not in _RECIPES:
        raise ValueError(
            f"Cannot train a {family!r} vocabulary: choose {' or '.join(_RECIPES)}. "
            "The other families use the vocabulary of a published model."
        )
    if isinstance(texts, str):
        raise TypeError("texts is one string; pass a list or another iterable of strings.")
    recipe = _RECIPES[family]
    vocab_size = recipe.default_size if vocab_size is None else vocab_size
    extra = _list_extra_tokens(special_tokens, reserve, recipe.own_tokens)
    smallest_size = len(recipe.own_tokens) + len(extra) + 256
    if not smallest_size <= vocab_size <= MAX_VOCAB_SIZE:
        raise ValueError(
            f"The vocabulary size is {vocab_size}, but {family} needs at least "
            f"{smallest_size}, for its control tokens and every byte, "
            f"and at most {MAX_VOCAB_SIZE:,}."
        )
    out = expand_home(out)
    path = out / recipe.file_name
    # Checked now, since training can take hours.
    nearest = next(folder for folder in (out, *out.parents) if folder.exists())
    if not nearest.is_dir():
        raise ValueError(f"{nearest} is a file; give a folder to write {recipe.file_name} into.")
    _check_vacant(path, force)

    columns = SpinnerColumn(), TextColumn("{task.description}"), TimeElapsedColumn()
    with Progress(*columns, console=Console(stderr=True), disable=not progress) as display:
        corpus = _Corpus(texts, display)
        try:
            content, size = recipe.train(corpus.read_passages(), vocab_size, extra)
        finally:
            if corpus.error is not None:
                raise corpus.error from corpus.error.__cause__

    _check_vacant(path, force)  # Another run may have finished meanwhile.
    out.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=out, prefix=".training-") as scratch:
        staged = Path(scratch, path.name)
        staged.write_bytes(content)
        staged.replace(path)
    return TrainedVocabulary(path, size)


def _list_extra_tokens(special_tokens: Sequence[str], reserve: int, own: list[str]) -> list[str]:
    if isinstance(special_tokens, str):
        raise TypeError("special_tokens is one string; pass a list of strings.")
    if not 0 <= reserve <= MAX_RESERVED:
        raise ValueError(f"Cannot reserve {reserve} tokens: choose from 0 to {MAX_RESERVED:,}.")
    words = pre_tokenizers.ByteLevel(add_prefix_space=False)
    for token in special_tokens:
        # Training never joins letters to punctuation, so no text can reach a name that has both.
        if not token.isprintable() or " " in token or len(words.pre_tokenize_str(token)) < 2:
            raise ValueError(
                f"{token!r:.80} cannot be a special token, since ordinary text could spell it. "
                "Choose a name with brackets and no spaces, such as <|tool|>."
            )
    spare = [f"<|reserved_{number}|>" for number in range(reserve)]
    return [token for token in dict.fromkeys([*special_tokens, *spare]) if token not in own]


def _check_vacant(path: Path, force: bool) -> None:
    if path.exists() and not force:
        raise ValueError(
            f"{path} already holds a vocabulary, and a model trained with it needs its ids. "
            "Choose another folder, or replace it with --force."
        )


class _Corpus:
    """Feeds a native trainer, and keeps the reader's error, which the trainer would disguise."""

    def __init__(self, texts: Iterable[str], display: Progress) -> None:
        self._texts = texts
        self._display = display
        self.error: BaseException | None = None

    def read_passages(self) -> Iterator[str]:
        task = self._display.add_task("Reading", total=None)
        characters = 0
        is_blank = True
        try:
            for number, text in enumerate(self._texts, start=1):
                _check_text(text, number)
                characters += len(text)
                is_blank = is_blank and not text.strip()
                if number % 100 == 0:
                    self._display.update(task, description=f"Read {characters:,} characters")
                yield from _PASSAGE.findall(text)
            if is_blank:
                raise ValueError("The corpus holds no text to train on.")
        except (Exception, KeyboardInterrupt) as error:
            self.error = error
            raise
        self._display.update(task, description=f"Training on {characters:,} characters")


def _check_text(text: str, number: int) -> None:
    if not isinstance(text, str):
        raise TypeError(f"Text {number} of the corpus is {type(text).__name__}, not a string.")
    try:
        text.encode()
    except UnicodeEncodeError as error:
        raise ValueError(
            f"Text {number} of the corpus has a lone surrogate at character {error.start}. "
            "Remove it or decode the source again."
        ) from None


def train_byte_level(
    tokenizer: Tokenizer, texts: Iterable[str], size: int, first: list[str]
) -> None:
    """Train a byte-level BPE in place. The special tokens in `first` take the lowest ids."""
    trainer = trainers.BpeTrainer(
        vocab_size=size,
        min_frequency=2,
        special_tokens=first,
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
        show_progress=False,
    )
    tokenizer.decoder = decoders.ByteLevel()
    tokenizer.train_from_iterator(texts, trainer)


def _train_velqora(passages: Iterator[str], vocab_size: int, extra: list[str]) -> tuple[bytes, int]:
    tokenizer = Tokenizer(models.BPE(unk_token=VELQORA_TOKENS[0]))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    train_byte_level(tokenizer, passages, vocab_size, VELQORA_TOKENS + extra)
    return tokenizer.to_str(pretty=True).encode(), tokenizer.get_vocab_size()


def _train_gpt(passages: Iterator[str], vocab_size: int, extra: list[str]) -> tuple[bytes, int]:
    # The trainer skips any line with U+2585, its own sign for an unknown character.
    sentences = chain.from_iterable(passage.split("\u2585") for passage in passages)
    model = io.BytesIO()
    try:
        sentencepiece.SentencePieceTrainer.train(
            sentence_iterator=sentences,
            model_writer=model,
            model_type="bpe",
            vocab_size=vocab_size,
            hard_vocab_limit=False,
            control_symbols=GPT_MARKERS + extra,
            byte_fallback=True,
            normalization_rule_name="identity",
            remove_extra_whitespaces=False,
            allow_whitespace_only_pieces=True,
            max_sentence_length=4 * _PASSAGE_LENGTH,
            minloglevel=2,
        )
    except (RuntimeError, ValueError) as error:
        if needed := re.search(r"smaller than required_chars\. \d+ vs (\d+)", str(error)):
            raise ValueError(
                f"The vocabulary size is {vocab_size}, but the common characters of this corpus "
                f"need at least {needed[1]}."
            ) from None
        raise ValueError(f"SentencePiece could not train on this corpus: {error}") from None
    content = model.getvalue()
    return content, sentencepiece.SentencePieceProcessor(model_proto=content).get_piece_size()


@dataclass(frozen=True)
class _Recipe:
    file_name: str
    default_size: int
    own_tokens: list[str]
    train: Callable[[Iterator[str], int, list[str]], tuple[bytes, int]]


_RECIPES = {
    "velqora": _Recipe("tokenizer.json", 32_000, VELQORA_TOKENS, _train_velqora),
    "gpt": _Recipe(
        "sentencepiece.model", 28_000, ["<unk>", "<s>", "</s>", *GPT_MARKERS], _train_gpt
    ),
}
TRAINABLE_FAMILIES = tuple(_RECIPES)
