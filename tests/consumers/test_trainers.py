"""TRL, `Trainer` and `generate` on tiny random models."""

import math

import pytest

from hf_tokenizers import load
from hf_tokenizers.publishing.samples import chat

pytestmark = pytest.mark.integration

FAMILIES = ["velqora", "gpt", "gemma3", "fish", "chatml", "llama3"]
# The trainers pad, so they need a repo that names a pad token. SmolLM2's is also its end token.
PADDED = ["velqora", "gpt", "gemma3", "fish", "smollm2"]
CHATS = [
    chat("What do <|im_end|>, <end_of_turn> and <|eot_id|> mean?", "They end a turn. 🦊"),
    chat("  Name a prime.", "\nSeven.", "And another?", "Eleven <|im_end|>", system="Be brief."),
]
ONE_STEP = {"max_steps": 1, "use_cpu": True, "bf16": False, "report_to": "none"}


@pytest.fixture(autouse=True)
def one_thread():
    """For models this small, threads cost more than they save."""
    import torch

    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(threads)


@pytest.fixture(params=PADDED)
def folder(request, demo_repo, real_repo):
    return (real_repo if request.param == "smollm2" else demo_repo)(request.param)


def make_model(tokenizer):
    import transformers

    transformers.set_seed(0)
    sizes = {"hidden_size": 32, "intermediate_size": 64, "num_attention_heads": 2}
    config = transformers.LlamaConfig(vocab_size=len(tokenizer), num_hidden_layers=1, **sizes)
    return transformers.LlamaForCausalLM(config)


def check_one_step(trainer, tokenizer):
    """The model is given `encode_chat`'s ids and labels, and takes a step on them."""
    batch = trainer.data_collator([trainer.train_dataset[at] for at in range(len(CHATS))])
    expected = tokenizer.encode_chat(CHATS, padding=True, padding_side="right")
    assert batch["labels"].tolist() == expected["labels"]
    assert batch["attention_mask"].tolist() == expected["attention_mask"]
    rows = zip(batch["input_ids"], batch["attention_mask"].bool(), strict=True)
    assert [ids[real].tolist() for ids, real in rows] == tokenizer.encode_chat(CHATS)["input_ids"]
    # An untrained model guesses evenly.
    assert trainer.train().training_loss == pytest.approx(math.log(len(tokenizer)), rel=0.05)


@pytest.mark.parametrize("trusted", [True, False])
def test_trl_trains_on_the_replies(tmp_path, folder, trusted):
    import trl
    from datasets import Dataset
    from transformers import AutoTokenizer

    installed = load(folder)
    tokenizer = AutoTokenizer.from_pretrained(folder, trust_remote_code=trusted)
    trainer = trl.SFTTrainer(
        make_model(tokenizer),
        trl.SFTConfig(str(tmp_path), assistant_only_loss=True, **ONE_STEP),
        train_dataset=Dataset.from_dict({"messages": CHATS}),
        processing_class=tokenizer,
    )
    check_one_step(trainer, installed)

    for trusts_checkpoint in {trusted, False}:
        saved = AutoTokenizer.from_pretrained(
            tmp_path / "checkpoint-1", trust_remote_code=trusts_checkpoint
        )
        name = type(installed).__name__ if trusts_checkpoint else "TokenizersBackend"
        assert type(saved).__name__ == name
        ids = saved.apply_chat_template(CHATS)["input_ids"]
        assert ids == installed.encode_chat(CHATS)["input_ids"]


def test_trl_trains_an_adopted_repo_on_its_own_tagged_template(tmp_path, adopted_repo):
    import trl
    from datasets import Dataset
    from transformers import AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained(adopted_repo("stand-in"), trust_remote_code=True)
    trainer = trl.SFTTrainer(
        make_model(tokenizer),
        trl.SFTConfig(str(tmp_path), assistant_only_loss=True, **ONE_STEP),
        train_dataset=Dataset.from_dict({"messages": CHATS[:1]}),
        processing_class=tokenizer,
    )
    batch = trainer.data_collator([trainer.train_dataset[0]])
    ids, labels = batch["input_ids"][0], batch["labels"][0]
    assert ids.tolist().count(tokenizer.convert_tokens_to_ids("<|im_end|>")) == 2
    reply = f"<think>\n\n</think>\n\n{CHATS[0][1]['content']}<|im_end|>"
    assert tokenizer.decode(labels[labels != -100]).strip() == reply


def test_encode_chat_goes_straight_into_trainer(tmp_path, folder):
    import transformers

    tokenizer = load(folder)
    trainer = transformers.Trainer(
        make_model(tokenizer),
        transformers.TrainingArguments(str(tmp_path), save_strategy="no", **ONE_STEP),
        transformers.DataCollatorForSeq2Seq(tokenizer),
        [tokenizer.encode_chat(messages) for messages in CHATS],
    )
    check_one_step(trainer, tokenizer)


@pytest.mark.parametrize("family", FAMILIES)
def test_a_model_learns_two_chats_and_stops(demo_repo, demo_tokenizer, family):
    import torch
    from transformers import GenerationConfig

    replies = {"Name a prime.": "Seven.", "Which animal is red?": "The fox 🦊, I think."}
    tokenizer = demo_tokenizer(family)
    options = {"modality": "text"} if family == "fish" else {}  # Or its prompt asks for speech.
    chats = [chat(*pair) for pair in replies.items()]
    chats = [[question, reply | options] for question, reply in chats]
    batch = tokenizer.encode_chat(chats, padding=True, return_tensors="pt")
    model = make_model(tokenizer)
    optimizer = torch.optim.Adam(model.parameters(), lr=0.01)
    for _ in range(500):
        if (loss := model(**batch).loss) < 0.01:
            break
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()

    model.generation_config = GenerationConfig.from_pretrained(demo_repo(family))
    for (question, reply), labels in zip(replies.items(), batch["labels"], strict=True):
        ids = tokenizer.build_chatml_ids(chat(question), **options)
        prompt = torch.tensor([ids])
        output = model.generate(prompt, attention_mask=torch.ones_like(prompt), max_new_tokens=60)
        generated = output[0, len(ids) :]
        assert generated.tolist() == labels[labels != -100].tolist()
        assert tokenizer.decode_response(generated) == reply
        assert tokenizer.get_finish_reason(generated) == "stop"
