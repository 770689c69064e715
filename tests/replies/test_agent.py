"""A tiny model learns one tool chat by heart, and then acts it out."""

import pytest

from tests.replies.sampling import QUESTION, call, declare_tools, reply
from tests.templates.corpus import list_templates


@pytest.mark.integration
@pytest.mark.parametrize("name", ["qwen3", "gptoss"])
def test_a_trained_model_calls_a_tool_and_answers(adopt, name):
    import torch
    from transformers import LlamaConfig, LlamaForCausalLM

    tokenizer = adopt(list_templates()[name])
    calling = reply(call("get_tide", {"port": "\u91dc\u5c71", "days": 2}))
    result, answer = {"role": "tool", "content": "2m"}, reply(content="Two metres.")
    options = {"tools": declare_tools(calling)}
    # One row for each history that the model will see, which a template may rewrite.
    rows = [
        tokenizer.encode_chat(chat, train_on="last", return_tensors="pt", **options)
        for chat in ([QUESTION, calling], [QUESTION, calling, result, answer])
    ]
    torch.manual_seed(0)
    sizes = {"hidden_size": 64, "intermediate_size": 128, "num_attention_heads": 4}
    model = LlamaForCausalLM(LlamaConfig(vocab_size=len(tokenizer), num_hidden_layers=2, **sizes))
    optimizer = torch.optim.AdamW(model.parameters(), lr=5e-3)
    for _ in range(400):
        loss = sum(model(**row).loss for row in rows)
        if loss < 0.02:
            break
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()

    def generate(prompt):
        output = model.generate(
            torch.tensor([prompt]), max_new_tokens=99, eos_token_id=tokenizer.stop_token_ids
        )
        sampled = output[0, len(prompt) :]
        return output[0].tolist(), tokenizer.parse_response(sampled, prefix=prompt, **options)

    ids, message = generate(tokenizer.build_chatml_ids([QUESTION], **options))
    assert message == calling
    prompt = tokenizer.extend_chat(ids, [result], **options)
    assert prompt[: len(ids)] == ids
    assert "2m" in tokenizer.decode(prompt[len(ids) :])
    assert generate(prompt)[1] == answer
