"""The output is used as it is by `datasets`, TRL and `Trainer`."""

import math

import pytest

from hf_tokenizers.data.job import encode_dataset
from tests.data.samples import chat, make_chats, read_output, write_jsonl

pytestmark = pytest.mark.integration


@pytest.mark.parametrize(("library", "pack"), [("trl", False), ("trl", True), ("stock", False)])
def test_a_training_step(tmp_path, repo, demo_tokenizer, small_shards, library, pack):
    import datasets
    import transformers
    import trl

    path, out = write_jsonl(tmp_path / "a.jsonl", [chat("Bad"), *make_chats(100)]), tmp_path / "out"
    encode_dataset(repo, [path], out=out, pack=pack, max_length=256, on_error="skip", workers=1)
    splits = datasets.load_dataset("parquet", data_dir=str(out), cache_dir=str(tmp_path / "cache"))
    rows = read_output(out)
    assert list(splits) == ["train"] and splits["train"].to_list() == rows

    tokenizer = demo_tokenizer("velqora")
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_attention_heads": 2}
    config = transformers.LlamaConfig(vocab_size=len(tokenizer), num_hidden_layers=1, **sizes)
    model = transformers.LlamaForCausalLM(config)
    settings = {"max_steps": 1, "use_cpu": True, "bf16": False, "save_strategy": "no"}
    if library == "trl":
        arguments = trl.SFTConfig(str(tmp_path / "run"), max_length=None, **settings)
        trainer = trl.SFTTrainer(
            model, arguments, train_dataset=splits["train"], processing_class=tokenizer
        )
    else:
        arguments = transformers.TrainingArguments(str(tmp_path / "run"), **settings)
        collator = transformers.DataCollatorForSeq2Seq(tokenizer)
        trainer = transformers.Trainer(model, arguments, collator, splits["train"])

    batch = trainer.data_collator([trainer.train_dataset[0]])
    assert batch["labels"][0].tolist() == rows[0]["labels"]
    if pack:
        positions = [at for length in rows[0]["seq_lengths"] for at in range(length)]
        assert batch["position_ids"][0].tolist() == positions
    # An untrained model guesses evenly.
    assert trainer.train().training_loss == pytest.approx(math.log(len(tokenizer)), rel=0.05)
