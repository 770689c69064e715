"""The output is used as it is by other libraries, and the manual's examples train on it."""

import math
import re
from functools import partial
from pathlib import Path

import pytest

from hf_tokenizers.data.job import encode_dataset
from tests.data.samples import chat, make_chats, read_output, write_jsonl

pytestmark = pytest.mark.integration

PAGE = (Path(__file__).parents[2] / "docs/datasets.md").read_text("utf-8")
SFT, DPO, KTO = re.findall(r"```python\n(.*?)```", PAGE, re.DOTALL)


@pytest.fixture
def model(demo_tokenizer):
    import transformers

    transformers.set_seed(0)
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_attention_heads": 2}
    sizes["vocab_size"] = len(demo_tokenizer("velqora"))
    # Large weights, so that what a token attends to shows plainly in the loss.
    config = transformers.LlamaConfig(num_hidden_layers=1, initializer_range=0.5, **sizes)
    return transformers.LlamaForCausalLM(config)


@pytest.fixture
def train(tmp_path, repo, model, monkeypatch):
    """Encode rows, and run an example on them for one step that changes no weight."""
    import datasets
    import trl

    model.save_pretrained(tmp_path / "model")  # Preference trainers load their reference from it.
    model.config.name_or_path = str(tmp_path / "model")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(datasets.config, "HF_DATASETS_CACHE", tmp_path / "cache")
    settings = {"max_steps": 1, "use_cpu": True, "bf16": False, "learning_rate": 0.0}
    for name in ("SFTConfig", "DPOConfig", "KTOConfig"):
        config = partial(getattr(trl, name), per_device_train_batch_size=64, **settings)
        monkeypatch.setattr(trl, name, config)

    def train(example, rows, **options):
        encode_dataset(repo, [write_jsonl(tmp_path / "a.jsonl", rows)], out="encoded", **options)
        names = {"source": repo, "model": model}
        exec(SFT[: SFT.index("config =")] + example, names)
        assert names["dataset"].to_list() == read_output(tmp_path / "encoded")
        return names["trainer"], names["trainer"].state.log_history[-1]["train_loss"]

    return train


def measure_loss(model, ids, labels):
    """The mean loss of rows that are each run alone."""
    import torch

    total = count = 0
    for row, targets in zip(ids, labels, strict=True):
        trained = sum(label != -100 for label in targets[1:])
        total += model(torch.tensor([row]), labels=torch.tensor([targets])).loss.item() * trained
        count += trained
    return total / count


@pytest.mark.parametrize("pack", [False, True])
def test_each_chat_is_trained_as_if_it_were_alone(train, model, demo_tokenizer, pack):
    chats = make_chats(20)
    batch = demo_tokenizer("velqora").encode_chat(chats)
    expected = measure_loss(model, batch["input_ids"], batch["labels"])
    trainer, loss = train(SFT, chats, pack=pack, max_length=1024)
    assert (len(trainer.train_dataset) < 10) == pack
    assert loss == pytest.approx(expected, rel=1e-5)


def test_a_step_on_packed_text(train, model):
    trainer, loss = train(SFT, [{"text": "the sun sets"}] * 9, pack=True, max_length=1024)
    (row,) = trainer.train_dataset
    document = row["input_ids"][: row["seq_lengths"][0]]
    assert loss == pytest.approx(measure_loss(model, [document], [document]), rel=1e-5)


def test_a_step_on_pairs(train):
    trainer, loss = train(
        DPO, [{"prompt": "Q" * n, "chosen": "A", "rejected": "No"} for n in (1, 9)]
    )
    row = trainer.train_dataset[0]
    batch = trainer.data_collator([row])
    assert batch["input_ids"][0][batch["completion_mask"][0] == 1].tolist() == row["chosen_ids"]
    assert loss == pytest.approx(math.log(2), rel=1e-3)  # The model still equals its reference.


def test_a_step_on_kto_rows(train):
    trainer, loss = train(KTO, [{"prompt": "Q", "completion": f"{n}", "label": n} for n in (0, 1)])
    bad, good = trainer.train_dataset
    assert (bad["label"], bad["KL_completion_ids"]) == (False, good["completion_ids"])
    assert loss == pytest.approx(0.5, rel=1e-3)


def test_the_plain_trainer(tmp_path, repo, model, demo_tokenizer):
    import transformers

    encode_dataset(repo, [write_jsonl(tmp_path / "a.jsonl", make_chats(5))], out=tmp_path / "out")
    rows = read_output(tmp_path / "out")
    expected = measure_loss(model, *([row[name] for row in rows] for name in rows[0]))
    arguments = transformers.TrainingArguments(tmp_path / "run", max_steps=1, use_cpu=True)
    collator = transformers.DataCollatorForSeq2Seq(demo_tokenizer("velqora"))
    loss = transformers.Trainer(model, arguments, collator, rows).train().training_loss
    assert loss == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize("streaming", [False, True])
def test_an_unfinished_dataset_does_not_load(tmp_path, repo, small_shards, streaming):
    import datasets

    path = write_jsonl(tmp_path / "a.jsonl", [*make_chats(200), chat("No reply")])
    with pytest.raises(ValueError, match="line 201"):
        encode_dataset(repo, [path], out=tmp_path / "out")
    options = {"cache_dir": str(tmp_path / "cache"), "streaming": streaming, "split": "train"}
    with pytest.raises((ValueError, datasets.exceptions.DatasetGenerationError)):
        next(iter(datasets.load_dataset("parquet", data_dir=str(tmp_path / "out"), **options)))


def test_fastparquet_reads_the_shards(tmp_path, repo, chats_file):
    import fastparquet

    encode_dataset(repo, [chats_file], out=tmp_path / "out", pack=True, max_length=512)
    frame = fastparquet.ParquetFile(str(tmp_path / "out")).to_pandas()
    assert frame.map(list).to_dict("records") == read_output(tmp_path / "out")
