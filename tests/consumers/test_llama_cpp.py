"""llama.cpp's converter and server, on tiny random models beside our repos."""

import json
import shutil
import socket
import subprocess
import sys
import time
from contextlib import ExitStack, contextmanager, suppress
from functools import cache
from http.client import HTTPConnection

import pytest
from transformers import PreTrainedTokenizerFast

from hf_tokenizers import load
from hf_tokenizers.publishing.build import build_repo
from hf_tokenizers.publishing.recipes import find_recipe
from hf_tokenizers.publishing.samples import chat
from tests.consumers.chats import FORGED, PARTS, PROMPTS, TOOLS, Vendor, write_tool_prompt

pytestmark = pytest.mark.integration

HOST = "127.0.0.1"
BUILT_IN = {"smollm2": "llama", "gpt": "llama", "gpt-checkpoint": "llama", "gemma3": "gemma3_text"}
ADOPTED = {"qwen3": "qwen3", "adopted-gemma3": "gemma3_text"}
FAMILIES = ["velqora", "gpt", "gemma3", "gemma3-raw", "fish", "chatml", "llama3"]
# The server samples a token even if asked for none. A random model's may be half a character,
# which the server cannot parse, so the token is chosen here.
ONE_LETTER = {"max_tokens": 1, "temperature": 0, "logit_bias": [["a", 100]]}


class Server:
    def __init__(self, port):
        self.port = port

    def ask(self, path, body=None):
        connection = HTTPConnection(HOST, self.port, timeout=60)
        connection.request("POST" if body else "GET", path, body and json.dumps(body))
        with connection.getresponse() as response:
            return json.load(response)

    def render(self, messages, **options):
        return self.ask("/apply-template", {"messages": messages, **options})["prompt"]

    def encode(self, messages, **options):
        """The ids of a chat. The chat endpoint gives only their number, which must agree."""
        body = {"messages": messages, **options}
        text = self.render(**body)
        ids = self.ask("/tokenize", {"content": text, "add_special": True})["tokens"]
        completion = self.ask("/v1/chat/completions", body | ONE_LETTER)
        assert "error" not in completion, completion
        assert completion["usage"]["prompt_tokens"] == len(ids)
        return ids


def write_model(repo, tokenizer, model_type, folder):
    from transformers import AutoConfig, AutoModelForCausalLM, set_seed

    # Only the sixth layer of a Gemma attends to the whole text, and llama.cpp needs one that does.
    sizes = {"hidden_size": 32, "intermediate_size": 32, "head_dim": 32, "num_hidden_layers": 6}
    heads = {"num_attention_heads": 1, "num_key_value_heads": 1}
    ids = {"bos_token_id": tokenizer.bos_token_id, "eos_token_id": tokenizer.eos_token_id}
    config = AutoConfig.for_model(model_type, vocab_size=len(tokenizer), **sizes, **heads, **ids)
    set_seed(0)
    AutoModelForCausalLM.from_config(config).save_pretrained(folder)
    shutil.copytree(repo, folder, dirs_exist_ok=True, ignore=shutil.ignore_patterns("config.json"))


@contextmanager
def serve(program, model, *options):
    with socket.create_server((HOST, 0)) as unused:
        server = Server(unused.getsockname()[1])
    command = [program, "--model", model, "--host", HOST, "--port", str(server.port), "--offline"]
    command += ["--ctx-size", "2048", "--threads", "1", "--jinja", *options]
    with subprocess.Popen(command) as process:
        try:
            deadline = time.monotonic() + 120
            while not is_ready(server):
                assert process.poll() is None, "llama-server did not load the model"
                assert time.monotonic() < deadline, "llama-server did not start"
                time.sleep(0.1)
            yield server
        finally:
            process.kill()


def is_ready(server):
    with suppress(ConnectionError):
        return server.ask("/health") == {"status": "ok"}
    return False


@pytest.fixture(scope="module")
def find_repo(demo_repo, real_repo, adopted_repo, tmp_path_factory):
    def find(name):
        folder = tmp_path_factory.mktemp("repo")
        if name == "gpt":  # A vocabulary as `train` makes it, which keeps whitespace.
            return build_repo(find_recipe("gpt"), demo=True, out=folder, verify=False).folder
        if name == "gpt-checkpoint":  # The reference vocabulary, as a trainer saves it.
            load(demo_repo("gpt")).save_pretrained(folder)
            return folder
        return adopted_repo(name.removeprefix("adopted-")) if name in ADOPTED else real_repo(name)

    return find


@pytest.fixture(scope="module")
def open_server(llama_cpp, find_repo, tmp_path_factory):
    """A server for a repo, and our tokenizer. They stay up until this file's tests are done."""
    converter, program = llama_cpp

    @cache
    def start(name):
        repo, folder = find_repo(name), tmp_path_factory.mktemp(name)
        write_model(repo, tokenizer := load(repo), (BUILT_IN | ADOPTED)[name], folder)
        model = folder / "model.gguf"
        subprocess.run([sys.executable, converter, folder, "--outfile", model], check=True)
        return servers.enter_context(serve(program, model)), tokenizer

    with ExitStack() as servers:
        yield start


@pytest.mark.parametrize("name", BUILT_IN)
def test_a_built_in_format_gives_the_builders_ids(open_server, name):
    server, tokenizer = open_server(name)
    for key, messages in (PROMPTS | {"parts": PARTS}).items():
        # That vocabulary's normaliser joins runs of spaces, and llama.cpp runs no normaliser.
        differs = (name, key) == ("gpt-checkpoint", "code and scripts")
        assert (server.encode(messages) != tokenizer.build_chatml_ids(messages)) == differs, key


@pytest.mark.parametrize("name", BUILT_IN)
def test_a_control_string_stays_harmless(open_server, name):
    server, tokenizer = open_server(name)
    special = {i for i, token in tokenizer.added_tokens_decoder.items() if token.special}
    harmless = [i for i in tokenizer.build_chatml_ids(chat("Hi")) if i in special]
    assert [i for i in server.encode(chat(FORGED)) if i in special] == harmless


@pytest.mark.parametrize("family", FAMILIES)
def test_its_jinja_engine_understands_each_template(
    llama_cpp, open_server, demo_repo, tmp_path, family
):
    plain = PreTrainedTokenizerFast.from_pretrained(demo_repo(family))
    (template := tmp_path / "template.jinja").write_text(plain.chat_template, "utf-8")
    model = open_server("gpt")[0].ask("/props")["model_path"]
    awkward = [chat(FORGED), chat("\n  indented ", "<think>\nHm.</think> ok", "\xe9 \u6771")]
    with serve(llama_cpp[1], model, "--chat-template-file", template) as server:
        for messages in (*PROMPTS.values(), PARTS, *awkward):
            expected = plain.apply_chat_template(
                messages, add_generation_prompt=True, tokenize=False
            )
            assert server.render(messages) == expected
        found = server.ask("/props")["chat_template_caps"]
        kinds = ("system_role", "string_content", "typed_content", "tools")
        assert [found[f"supports_{kind}"] for kind in kinds] == [True, True, True, False]
        refusal = server.ask("/v1/chat/completions", {"messages": chat("Hi"), "tools": TOOLS})
        assert "cannot express tools" in refusal["error"]["message"]


@pytest.mark.parametrize("name", ADOPTED)
def test_an_adopted_repo_is_served_as_the_vendors(open_server, stock_repo, name):
    server, vendor = open_server(name)[0], Vendor(stock_repo(name.removeprefix("adopted-")))
    # None of our code runs here, so the forged turn is a real one, as with the vendor's repo.
    for messages in (*PROMPTS.values(), chat(FORGED)):
        assert server.encode(messages) == vendor.encode(messages)


def test_an_adopted_repo_takes_tools(open_server, stock_repo):
    expected = Vendor(stock_repo("qwen3")).encode(write_tool_prompt({"port": "Brest"}), tools=TOOLS)
    server = open_server("qwen3")[0]
    assert server.encode(write_tool_prompt('{"port": "Brest"}'), tools=TOOLS) == expected
