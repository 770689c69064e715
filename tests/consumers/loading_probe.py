"""`python loading_probe.py JOBS RESULTS`: load folders as a user without this package does.

A job names a `folder`, a `chat`, a `version`, and perhaps `save_to`.
"""

import json
import sys
from pathlib import Path

PLAIN_TEXT = "In May 1945,  \u6771\u4eac\n  had cafe\u0301s."


def describe(tokenizer, messages):
    backend = json.loads(tokenizer.backend_tokenizer.to_str())
    found = {
        "class": type(tokenizer).__name__,
        "size": len(tokenizer),
        "call": dict(tokenizer(PLAIN_TEXT)),
        "steps": [backend[step] for step in ("normalizer", "pre_tokenizer", "decoder")],
        "merges": len(backend["model"]["merges"]),
        "special": [tokenizer.bos_token, tokenizer.eos_token, tokenizer.pad_token],
    }
    if tokenizer.chat_template:
        found["apply_chat_template"] = tokenizer.apply_chat_template(messages, return_dict=False)
    if hasattr(tokenizer, "build_chatml_ids"):
        found["builder"] = tokenizer.build_chatml_ids(messages, add_generation_prompt=False)
    return found


def run(job):
    from transformers import AutoTokenizer, __version__

    if not __version__.startswith({4: "4.57.", 5: "5."}[job["version"]]):
        raise ValueError(f"{sys.executable} has transformers {__version__}")
    trusted = AutoTokenizer.from_pretrained(job["folder"], trust_remote_code=True)
    plain = AutoTokenizer.from_pretrained(job["folder"])  # There is no stdin to answer a prompt.
    result = {"trusted": describe(trusted, job["chat"]), "plain": describe(plain, job["chat"])}
    if "save_to" in job:
        trusted.save_pretrained(job["save_to"])
    return result


def attempt(job):
    try:
        return run(job)
    except Exception as error:  # One folder's fault must not hide the others' results.
        return {"error": f"{type(error).__name__}: {error}"}


if __name__ == "__main__":
    sys.modules.update(hf_tokenizers=None, torch=None)
    jobs = json.loads(Path(sys.argv[1]).read_bytes())
    Path(sys.argv[2]).write_text(json.dumps({name: attempt(job) for name, job in jobs.items()}))
