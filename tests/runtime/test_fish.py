import json
import shutil

import numpy as np
import pytest
from jinja2 import TemplateError
from transformers import AutoTokenizer

from hf_tokenizers import ChatError, load
from hf_tokenizers.publishing.samples import chat

CODES = np.arange(30).reshape(10, 3) + np.array([[4000]] + [[0]] * 9)
SPOKEN = chat("Say it", [{"type": "codes", "codes": CODES}])


@pytest.fixture
def fish(demo_tokenizer):
    return demo_tokenizer("fish")


@pytest.fixture
def oracle(oracle_of):
    return oracle_of("fish")


def audio_ids(oracle, codes):
    return [oracle.id(f"<|semantic:{code}|>") for code in codes]


def test_the_semantic_range(fish, oracle):
    assert [fish.semantic_begin_id, fish.semantic_end_id] == audio_ids(oracle, [0, 4095])
    assert fish.vocab_size == fish.semantic_end_id + 1
    assert fish.convert_codes_to_ids([7, 9]) == audio_ids(oracle, [7, 9])
    assert fish.convert_ids_to_codes(audio_ids(oracle, [7, 9])) == [7, 9]
    assert fish.get_token_id("<|voice|>") == oracle.id("<|voice|>")
    with pytest.raises(ValueError, match="id 5 is not an audio code"):
        fish.convert_ids_to_codes([5])


def test_a_spoken_reply_follows_its_prompt(fish, oracle):
    prompt = oracle.build(SPOKEN[:1], True)
    reply = [*audio_ids(oracle, CODES[0]), oracle.reply_end]
    matrix, labels = fish.build_code_matrix(SPOKEN, return_labels=True)
    assert matrix[0].tolist() == prompt + reply + oracle.separator
    assert labels[0].tolist() == [-100] * len(prompt) + reply + [-100]
    columns = slice(len(prompt), len(prompt) + 3)
    for values, filler in ((matrix, 0), (labels, -100)):
        expected = np.full((10, matrix.shape[1]), filler)
        expected[:, columns] = CODES
        assert (values[1:] == expected).all()
    assert (fish.decode_codes(matrix, prompt_length=len(prompt)) == CODES).all()
    assert fish.decode_codes(reply + audio_ids(oracle, [1])).tolist() == CODES[0].tolist()
    assert fish.decode_response(oracle.enc("Hi") + reply) == "Hi"


def test_the_prompt_takes_another_modality(fish, oracle):
    ids = fish.build_chatml_ids(chat("Hi"), modality="text")
    assert ids == [*oracle.build(chat("Hi"), True)[:-1], oracle.id("<|text|>")]
    with pytest.raises(ChatError, match="Unknown modality; this format has voice"):
        fish.build_chatml_ids(chat("Hi"), modality="smell")


def test_speech_prompts(fish, oracle):
    speak = "convert the provided text to speech"
    assert fish.build_speech_messages("Hi") == chat("Hi", system=speak)
    messages = fish.build_speech_messages(
        "Hi", [("One", CODES), ("<|speaker:5|>Two", CODES[:, :1])]
    )
    calls = (
        "system\n",
        f"{speak} reference to the following:\n\nText:\n",
        "<|speaker:0|>One\n<|speaker:5|>Two",
        "\n\nSpeech:\n",
    )
    system = [oracle.id("<|im_start|>"), *(i for call in calls for i in oracle.enc(call))]
    system += [*audio_ids(oracle, [4000, 4001, 4002, 4000]), oracle.reply_end, *oracle.separator]
    assert fish.build_code_matrix(messages)[0].tolist() == system + oracle.build(chat("Hi"), True)


@pytest.mark.parametrize(("row", "value"), [(0, -1), (0, 4096), (3, 1024)])
def test_a_code_out_of_range_is_refused(fish, row, value):
    codes = CODES.copy()
    codes[row, 1] = value
    with pytest.raises(ChatError, match=f"message 2: code {value} at codebook {row}, frame 1"):
        fish.build_chatml_ids(chat("Hi", [{"type": "codes", "codes": codes}]))


@pytest.mark.parametrize("codes", [None, [1, 2], [[1.5]], [[1], [1, 2]], CODES.T])
def test_malformed_codes_are_refused(fish, codes):
    with pytest.raises(ChatError, match=r"message 2: .*code"):
        fish.build_code_matrix(chat("Hi", [{"type": "codes", "codes": codes}]))


def test_swapped_semantic_tokens_are_refused(demo_repo, tmp_path):
    repo = shutil.copytree(demo_repo("fish"), tmp_path / "fish")
    for file in (repo / "tokenizer.json", repo / "tokenizer_config.json"):
        text = json.dumps(json.loads(file.read_bytes())).replace("semantic:7|", "semantic:x|")
        file.write_text(text.replace("semantic:8|", "semantic:7|").replace(":x|", ":8|"))
    with pytest.raises(ValueError, match=r"<\|semantic:7\|> has id"):
        load(repo)


def test_the_template_refuses_audio(demo_repo):
    plain = AutoTokenizer.from_pretrained(demo_repo("fish"), trust_remote_code=False)
    with pytest.raises(TemplateError, match="Only text parts"):
        plain.apply_chat_template(chat("Hi", [{"type": "codes", "codes": CODES.tolist()}]))
