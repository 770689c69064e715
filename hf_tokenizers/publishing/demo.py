"""Small vocabularies with the structure of each family's real one, made with no download."""

import json
import string
from importlib.resources import files
from pathlib import Path

from tokenizers import (
    AddedToken,
    Regex,
    Tokenizer,
    decoders,
    models,
    normalizers,
    pre_tokenizers,
    processors,
    trainers,
)

from hf_tokenizers.training import TRAINABLE_FAMILIES, train_byte_level, train_vocabulary

_VOCAB_SIZE = 1000
_SEMANTIC_TOKENS = 4096
_FISH_NAMES = "pad phoneme_start phoneme_end text voice interleave audio_start audio_end audio_pad"
_LLAMA_NAMES = "begin_of_text end_of_text start_header_id end_header_id eot_id"
# Trainers need these. The other families' classes name their own.
_NAMED_TOKENS = {
    "chatml": {"eos_token": "<|im_end|>", "pad_token": "<|endoftext|>"},
    "llama3": {"eos_token": "<|eot_id|>", "pad_token": "<|end_of_text|>"},
}


def write_demo_source(family: str, folder: Path) -> None:
    """Write the family's vocabulary file into `folder`, the same bytes every time."""
    if family in TRAINABLE_FAMILIES:
        train_vocabulary(family, _read_corpus(), folder, vocab_size=_VOCAB_SIZE, force=True)
        return
    if family not in _MAKERS:
        known = ", ".join([*TRAINABLE_FAMILIES, *_MAKERS])
        raise ValueError(f"There is no demo vocabulary for {family!r}; choose from {known}.")
    folder.mkdir(parents=True, exist_ok=True)
    _MAKERS[family]().save(str(folder / "tokenizer.json"))
    if family in _NAMED_TOKENS:
        (folder / "tokenizer_config.json").write_bytes(json.dumps(_NAMED_TOKENS[family]).encode())


def _read_corpus() -> list[str]:
    return [(files("hf_tokenizers.publishing") / "demo_corpus.txt").read_text(encoding="utf-8")]


def _spell(names: str) -> list[str]:
    return [f"<|{name}|>" for name in names.split()]


def _add_plain_tokens(tokenizer: Tokenizer, tokens: list[str]) -> None:
    tokenizer.add_tokens([AddedToken(token, normalized=False) for token in tokens])


def _start_with(tokenizer: Tokenizer, bos: str) -> None:
    tokenizer.post_processor = processors.TemplateProcessing(
        single=f"{bos} $A",
        pair=f"{bos} $A {bos}:1 $B:1",
        special_tokens=[(bos, tokenizer.token_to_id(bos))],
    )


def _make_byte_level(*, digits_per_token: int, ignore_merges: bool) -> Tokenizer:
    # How Qwen and Llama 3 cut text into words.
    words = (
        r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+"
        rf"|\p{{N}}{{1,{digits_per_token}}}"
        r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
    )
    tokenizer = Tokenizer(models.BPE(ignore_merges=ignore_merges))
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence(
        [
            pre_tokenizers.Split(Regex(words), "isolated"),
            pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False),
        ]
    )
    train_byte_level(tokenizer, _read_corpus(), _VOCAB_SIZE, [])
    return tokenizer


def _make_chatml() -> Tokenizer:
    tokenizer = _make_byte_level(digits_per_token=1, ignore_merges=False)
    tokenizer.normalizer = normalizers.NFC()
    tokenizer.add_special_tokens(_spell("endoftext im_start im_end"))
    _add_plain_tokens(tokenizer, ["<tool_call>", "</tool_call>", "<think>", "</think>"])
    return tokenizer


def _make_fish() -> Tokenizer:
    tokenizer = _make_chatml()
    semantic = [f"<|semantic:{code}|>" for code in range(_SEMANTIC_TOKENS)]
    tokenizer.add_special_tokens(_spell(_FISH_NAMES) + semantic)
    return tokenizer


def _make_llama3() -> Tokenizer:
    tokenizer = _make_byte_level(digits_per_token=3, ignore_merges=True)
    tokenizer.add_special_tokens(_spell(_LLAMA_NAMES))
    _start_with(tokenizer, "<|begin_of_text|>")
    return tokenizer


def _make_pulpie() -> Tokenizer:
    tokenizer = _make_llama3()
    tokenizer.add_special_tokens(["<|sep|>"])
    return tokenizer


def _make_gemma3() -> Tokenizer:
    specials = ["<pad>", "<eos>", "<bos>", "<unk>"]
    markers = ["<start_of_turn>", "<end_of_turn>"]
    # The spare tokens put the markers at their real ids, 105 and 106.
    spare = ["<mask>", "[multimodal]", *(f"<unused{number}>" for number in range(99))]
    layout = ["\n", "\n\n", "\n\n\n", "▁▁", "▁▁▁", "▁▁▁▁", "\t"]
    layout += [f"<{slash}{tag}>" for slash in ("", "/") for tag in ("table", "tr", "td", "h1", "b")]
    byte_tokens = [f"<0x{byte:02X}>" for byte in range(256)]

    learner = Tokenizer(models.BPE())
    learner.normalizer = normalizers.Replace(" ", "▁")
    learner.pre_tokenizer = pre_tokenizers.Split(Regex(r"▁?[\p{L}\p{M}]+|▁+|[\s\S]"), "isolated")
    trainer = trainers.BpeTrainer(
        vocab_size=_VOCAB_SIZE + len(byte_tokens),
        min_frequency=2,
        # As in the real one. fastokens matches a token in text if a character of it has no id.
        initial_alphabet=list(string.ascii_letters + string.digits + string.punctuation),
        special_tokens=specials + spare + markers + layout + byte_tokens,
        show_progress=False,
    )
    learner.train_from_iterator(_read_corpus(), trainer)
    learned = json.loads(learner.to_str())["model"]

    merges = [tuple(merge) for merge in learned["merges"]]
    tokenizer = Tokenizer(
        models.BPE(learned["vocab"], merges, unk_token="<unk>", fuse_unk=True, byte_fallback=True)
    )
    tokenizer.normalizer = learner.normalizer
    tokenizer.pre_tokenizer = pre_tokenizers.Split(" ", "merged_with_previous")
    tokenizer.decoder = decoders.Sequence(
        [decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse()]
    )
    tokenizer.add_special_tokens(specials + markers)
    _add_plain_tokens(tokenizer, spare + layout)
    _start_with(tokenizer, "<bos>")
    return tokenizer


_MAKERS = {
    "gemma3": _make_gemma3,
    "gemma3-raw": _make_gemma3,
    "fish": _make_fish,
    "pulpie": _make_pulpie,
    "chatml": _make_chatml,
    "llama3": _make_llama3,
}
