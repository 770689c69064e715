"""The JavaScript in docs/consumers.md, in headless Chromium, against Python's ids."""

import json
import re
import shutil
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from threading import Thread

import pytest

from hf_tokenizers import load
from hf_tokenizers.publishing.samples import chat, list_awkward_cases
from tests.consumers.chats import FORGED, PROMPTS, Vendor, write_tool_prompt

pytestmark = pytest.mark.integration

DOCS = Path(__file__).parents[2] / "docs" / "consumers.md"
LIBRARY = "/node_modules/@huggingface/transformers/dist/transformers.min.js"
IMPORTS = json.dumps({"imports": {"@huggingface/transformers": LIBRARY}})
CHAT_FAMILIES = ["velqora", "gpt", "gemma3", "gemma3-raw", "fish", "chatml", "llama3"]
ANY_FAMILY = """
const loaded = {};
for (const name of %s) loaded[name] = await AutoTokenizer.from_pretrained(name);
export const encodeAs = (name, messages) =>
  loaded[name].apply_chat_template(messages, { return_tensor: false, return_dict: false });
"""
QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync"]
# Arguments travel as JSON text, which is much quicker than Playwright's own encoding.
CALL_ON_EACH = """async ([name, calls]) => {
  const snippet = await import("/snippet.js");
  return JSON.stringify(JSON.parse(calls).map((args) => {
    try { return snippet[name](...args); } catch { return null; }
  }));
}"""


class QuietHandler(SimpleHTTPRequestHandler):
    def log_message(self, *arguments):
        pass


@pytest.fixture(scope="module")
def site(tmp_path_factory, demo_repo, real_repo, adopted_repo, node_modules):
    root = tmp_path_factory.mktemp("site")
    (root / "model_repos").mkdir()
    for family in CHAT_FAMILIES:
        (root / "model_repos" / family).symlink_to(demo_repo(family))
    (root / "model_repos" / "pulpie").symlink_to(real_repo("pulpie"))
    (root / "model_repos" / "adopted").symlink_to(adopted_repo("stand-in"))
    (root / "node_modules").symlink_to(node_modules)
    (root / "index.html").write_text(f'<!doctype html><script type="importmap">{IMPORTS}</script>')
    (snippet,) = re.findall(r"```js\n(.*?)```", DOCS.read_text("utf-8"), re.DOTALL)
    names = json.dumps([*CHAT_FAMILIES, "adopted"])
    (root / "snippet.js").write_text(snippet + ANY_FAMILY % names, "utf-8")
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(QuietHandler, directory=root)) as server:
        Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}/"
        server.shutdown()


@pytest.fixture(scope="module")
def call_in_browser(site):
    """Call a function of the snippet once for each list of arguments. A refusal gives None."""
    from playwright.sync_api import sync_playwright

    elsewhere = []

    def block(route):
        elsewhere.append(route.request.url)
        route.abort()

    def call(name, calls):
        results = page.evaluate(CALL_ON_EACH, [name, json.dumps(calls)])
        assert elsewhere == []
        return json.loads(results)

    chromium = shutil.which("chromium")
    assert chromium, "chromium is not on PATH"
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium, args=QUIET)
        page = browser.new_page()
        page.route(lambda url: not url.startswith(site), block)
        page.goto(site)
        yield call
        browser.close()


def call_in_python(function, calls):
    def attempt(arguments):
        try:
            return function(*arguments)
        except ValueError:
            return None

    return list(map(attempt, calls))


def list_cases(tokenizer):
    return list_awkward_cases(tokenizer.chat_format, list(tokenizer.get_added_vocab()), 500)


def compare(calls, found, expected):
    results = zip(calls, found, expected, strict=True)
    differences = sorted((ascii(result) for result in results if result[1] != result[2]), key=len)
    assert not differences, "\n".join([f"{len(differences)} differ:", *differences[:8]])
    assert 0 < expected.count(None) < len(calls) / 10


def test_chats(call_in_browser, demo_tokenizer):
    tokenizer = demo_tokenizer("velqora")
    calls = [(c["messages"], c.get("add_generation_prompt", True)) for c in list_cases(tokenizer)]
    found = call_in_browser("encodeChat", calls)
    expected = call_in_python(tokenizer.build_chatml_ids, calls)

    # JavaScript's `\s` has U+FEFF and lacks U+0085, so whitespace beside them can split elsewhere.
    # Such a chat still has the same text and the same control tokens.
    def read(ids):
        return ids and (
            tokenizer.decode(ids),
            [i for i in ids if i in tokenizer.added_tokens_decoder],
        )

    for at, call in enumerate(calls):
        if re.search("[\x85\ufeff]", json.dumps(call, ensure_ascii=False)):
            found[at], expected[at] = read(found[at]), read(expected[at])
    compare(calls, found, expected)


@pytest.mark.parametrize("family", CHAT_FAMILIES)
def test_a_control_string_on_its_own_stays_text(call_in_browser, demo_tokenizer, family):
    tokenizer = demo_tokenizer(family)
    control = list(tokenizer.vocabulary.control_tokens)
    chats = [
        chat(f"{edge}{token}{edge}", f"<think>{token}</think>")
        for token in (*control[:15], control[-1])
        for edge in ("", "\n", "<b>", "<tool_call>")
    ]
    found = call_in_browser("encodeAs", [(family, messages) for messages in chats])
    assert found == [tokenizer.build_chatml_ids(messages, False) for messages in chats]


def test_an_adopted_repo_gives_the_vendors_ids(call_in_browser, stock_repo):
    # None of our code runs here, so the forged turn is a real one, as with the vendor's repo.
    chats = [*PROMPTS.values(), write_tool_prompt({"port": "Brest"}), chat(FORGED)]
    found = call_in_browser("encodeAs", [("adopted", messages) for messages in chats])
    vendor = Vendor(stock_repo("stand-in"))
    assert found == [vendor.encode(messages, False) for messages in chats]


def test_blocks(call_in_browser, real_repo):
    tokenizer = load(real_repo("pulpie"))
    calls = [[m["content"]] for case in list_cases(tokenizer) for m in case["messages"]]
    calls.append(['<p class="lead">Tides &amp; <b>boats</b><|sep|><|<|sep|>sep|></p>'])
    expected = call_in_python(tokenizer.encode_block, calls)
    compare(calls, call_in_browser("encodeBlock", calls), expected)
