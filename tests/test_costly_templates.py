"""A stranger's template that would hang or fill the memory gives an error, from every command."""

import pytest

from hf_tokenizers import ChatError, load
from hf_tokenizers.assembly.stock_budget import render_stock_template
from hf_tokenizers.audit import audit_repo
from hf_tokenizers.data.job import encode_dataset
from hf_tokenizers.inspection import inspect_file
from hf_tokenizers.publishing.build import build_repo
from hf_tokenizers.publishing.recipes import find_recipe
from hf_tokenizers.publishing.verification import verify_repo
from hf_tokenizers.runtime.tokenization_chat import template_digest
from tests.audit.repos import SOUND, write_repo, write_rows
from tests.templates.chats import reply, user

pytestmark = pytest.mark.timeout(60)
COSTLY = {
    "loops": "{% for a in range(99999) %}{% for b in range(99999) %}{% endfor %}{% endfor %}",
    "power": "{{ 9 ** (9 ** 10) }}",
    "product": "{{ 'a' * 3000000000 }}",
    "recursion": (
        "{% macro twice(n) %}{% if n %}{{ twice(n - 1) }}{{ twice(n - 1) }}{% endif %}"
        "{% endmacro %}{{ twice(60) }}"
    ),
    "doubling": (
        "{% set ns = namespace(text='a') %}"
        "{% for a in range(60) %}{% set ns.text = ns.text + ns.text %}{% endfor %}"
    ),
}
ERROR = "the chat template (takes too many|makes too)"
CHAT = [user("Zebra"), reply("Yes")]


def only_for_zebras(costly):
    return "{% if messages[0].content == 'Zebra' %}" + costly + "{% endif %}" + SOUND


@pytest.mark.parametrize("name", COSTLY)
def test_transformers_is_not_given_a_costly_render(name):
    with pytest.raises(ChatError, match=ERROR):
        render_stock_template(only_for_zebras(COSTLY[name]), CHAT)


@pytest.mark.parametrize(
    "constant",
    [
        "9 ** (9 ** 10)",
        "'a' * (3000000000 or name)",
        "'a' | center(3000000000)",
        "'%3000000000d' % 1",
    ],
)
def test_transformers_does_not_compile_a_costly_constant_that_never_runs(constant):
    with pytest.raises(ChatError, match=ERROR):
        render_stock_template("{% if never %}{{ " + constant + " }}{% endif %}", CHAT)


def test_a_template_that_is_costly_for_other_chats_is_rendered():
    assert "Hi" in render_stock_template(only_for_zebras(COSTLY["loops"]), [user("Hi")])


@pytest.mark.parametrize("template", [COSTLY["power"], only_for_zebras(COSTLY["loops"])])
def test_commands_that_read_chats(tmp_path, template):
    repo = write_repo(tmp_path / "repo", template)
    file = write_rows(tmp_path / "a.jsonl", CHAT)
    for command in (
        lambda: load(repo).encode_chat(CHAT),
        lambda: audit_repo(repo, chats=[file]),
        lambda: inspect_file(repo, file),
        lambda: encode_dataset(str(repo), [file], out=tmp_path / "out", workers=1),
    ):
        with pytest.raises(ValueError, match=ERROR):
            command()


def test_a_family_is_not_compared_with_a_costly_template(tmp_path):
    with pytest.raises(ValueError, match=ERROR):
        load(write_repo(tmp_path, COSTLY["loops"]), "chatml")


def test_building_and_verifying(tmp_path):
    def build(template):
        source = write_repo(tmp_path / "source", template)
        return build_repo(find_recipe(str(source)), out=tmp_path / "built", verify=False).folder

    with pytest.raises(ValueError, match=ERROR):
        build(COSTLY["product"])
    folder = build(only_for_zebras(COSTLY["loops"]))
    with pytest.raises(ValueError, match=ERROR):
        verify_repo(folder, chats=[write_rows(tmp_path / "a.jsonl", CHAT)], random_cases=0)


def test_a_template_that_poses_as_a_built_in_format_s_is_never_run(demo_repo):
    honest = load(demo_repo("chatml"))
    forged = COSTLY["power"] + honest.chat_template
    tokenizer = type(honest).from_pretrained(
        demo_repo("chatml"), chat_template=forged, generated_template_sha256=template_digest(forged)
    )
    text = tokenizer.apply_chat_template(CHAT, tokenize=False)
    assert text == honest.apply_chat_template(CHAT, tokenize=False)
