"""`python vllm_probe.py JOBS RESULTS`: take chat requests through vLLM as far as its engine.

A job names a `folder`, whether it is `trusted`, and `requests`, the bodies of chat completions. No
engine is started, so this runs on a CPU and needs none of vLLM's compiled code.
"""

import json
import sys
from pathlib import Path
from types import SimpleNamespace


def register_model():
    """vLLM imports a model's class to see what it can do, and its own classes need kernels."""
    import torch
    from vllm import ModelRegistry

    class TextModel(torch.nn.Module):
        def __init__(self, vllm_config, prefix=""): ...
        def embed_input_ids(self, input_ids): ...
        def forward(self, input_ids, positions): ...
        def compute_logits(self, hidden_states): ...

    ModelRegistry.register_model("TextModel", TextModel)


def open_renderer(folder, trusted):
    from vllm.config import ModelConfig
    from vllm.renderers.registry import renderer_from_config

    overrides = {"architectures": ["TextModel"]}
    model = ModelConfig(folder, trust_remote_code=trusted, dtype="float32", hf_overrides=overrides)
    # A whole VllmConfig would look for a device.
    parallel = SimpleNamespace(_api_process_rank=0, _api_process_count=1)
    return renderer_from_config(SimpleNamespace(model_config=model, parallel_config=parallel))


def render(renderer, body):
    """The prompt's ids, by the steps of vLLM's chat endpoint, or the reason for a refusal."""
    from vllm.entrypoints.openai.chat_completion.protocol import ChatCompletionRequest
    from vllm.exceptions import VLLMValidationError

    request = ChatCompletionRequest(**body)
    tools = [tool.model_dump() for tool in request.tools] if request.tools else None
    settings = renderer.resolve_chat_params(
        request.build_chat_params(), template_kwargs={"tools": tools, "tokenize": False}
    )
    limits = request.build_tok_params(renderer.model_config)
    try:
        _, (prompt,) = renderer.render_chat([request.messages], settings, limits)
    except VLLMValidationError as error:
        return str(error)
    return list(map(int, prompt["prompt_token_ids"]))


def detokenize(tokenizer, prompt, reply):
    from vllm.sampling_params import SamplingParams
    from vllm.v1.engine.detokenizer import IncrementalDetokenizer

    request = SimpleNamespace(
        request_id="0", prompt_token_ids=prompt, sampling_params=SamplingParams()
    )
    stream = IncrementalDetokenizer.from_new_request(tokenizer, request)
    for token_id in reply:
        stream.update([token_id], stop_terminated=False)
    return stream.output_text


def run(job):
    renderer = open_renderer(job["folder"], job["trusted"])
    tokenizer = renderer.get_tokenizer()
    prompts = {name: render(renderer, body) for name, body in job["requests"].items()}
    return {
        "has our code": hasattr(tokenizer, "build_chatml_ids"),
        "engine": type(tokenizer.backend_tokenizer).__module__.split(".")[0],
        "prompts": prompts,
        "reply": detokenize(tokenizer, next(iter(prompts.values())), job["reply"]),
    }


if __name__ == "__main__":
    sys.modules.update(hf_tokenizers=None)
    jobs = json.loads(Path(sys.argv[1]).read_bytes())
    if sys.argv[3:] == ["fastokens"]:
        import fastokens

        # All that VLLM_USE_FASTOKENS=1 does, once it has checked the version of fastokens.
        fastokens.patch_transformers()
    register_model()
    Path(sys.argv[2]).write_text(json.dumps({name: run(job) for name, job in jobs.items()}))
