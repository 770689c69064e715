"""Train a new vocabulary for the `velqora` or `gpt` family."""

import io
import re
import tempfile
from collections.abc import Callable, Iterable, Iterator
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
    progress: bool = False,
    force: bool = False,
) -> TrainedVocabulary:
    """Train on `texts` and write the family's vocabulary file into the folder `out`.

    The same texts give the same bytes. A vocabulary already in `out` is replaced only with `force`.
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
    if not recipe.smallest_size <= vocab_size <= MAX_VOCAB_SIZE:
        raise ValueError(
            f"The vocabulary size is {vocab_size}, but {family} needs at least "
            f"{recipe.smallest_size}, for its control tokens and every byte, "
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
            content, size = recipe.train(corpus.read_passages(), vocab_size)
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


def _train_velqora(passages: Iterator[str], vocab_size: int) -> tuple[bytes, int]:
    tokenizer = Tokenizer(models.BPE(unk_token=VELQORA_TOKENS[0]))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    train_byte_level(tokenizer, passages, vocab_size, VELQORA_TOKENS)
    return tokenizer.to_str(pretty=True).encode(), tokenizer.get_vocab_size()


def _train_gpt(passages: Iterator[str], vocab_size: int) -> tuple[bytes, int]:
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
            control_symbols=GPT_MARKERS,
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
    smallest_size: int
    train: Callable[[Iterator[str], int], tuple[bytes, int]]


_RECIPES = {
    "velqora": _Recipe("tokenizer.json", 32_000, len(VELQORA_TOKENS) + 256, _train_velqora),
    # SentencePiece adds <unk>, <s> and </s>.
    "gpt": _Recipe("sentencepiece.model", 28_000, 3 + len(GPT_MARKERS) + 256, _train_gpt),
}
