"""Each format written out by hand from docs/formats.md. It imports nothing from the package."""

import json
import re

import sentencepiece
from sentencepiece.sentencepiece_model_pb2 import ModelProto
from tokenizers import Tokenizer

MARKERS = ("<think>", "</think>")


class Oracle:
    def __init__(self, family, repo):
        self.family = family
        if family == "gpt":
            proto = ModelProto.FromString((repo / "sentencepiece.model").read_bytes())
            proto.pieces[3].type = proto.pieces[4].type = ModelProto.SentencePiece.CONTROL
            model = sentencepiece.SentencePieceProcessor(model_proto=proto.SerializeToString())
            self.enc, self.dec, self.id = model.encode, model.decode, model.piece_to_id
            self.control_ids = {1, 2, 3, 4}
            return
        content = json.loads((repo / "tokenizer.json").read_bytes())
        for token in content["added_tokens"]:
            token["special"] &= not token["content"].startswith("<|phoneme_")
        self.control_ids = {token["id"] for token in content["added_tokens"] if token["special"]}
        for token in content["added_tokens"] if family == "chatml" else ():
            token["special"] |= token["content"] in MARKERS
        plain = Tokenizer.from_str(json.dumps(content))
        plain.encode_special_tokens = True
        self.enc = lambda text: plain.encode(text, add_special_tokens=False).ids
        self.dec = lambda ids: plain.decode(ids, skip_special_tokens=False)
        self.id = plain.token_to_id

    def build(self, messages, add_generation_prompt=False):
        bos = {"gemma3": "<bos>", "llama3": "<|begin_of_text|>"}.get(self.family)
        ids, prefix = [self.id(bos)] if bos else [], ""
        for message in messages:
            if self.family == "gemma3" and message["role"] == "system":
                prefix = message["content"] + "\n\n"
            else:
                ids += self.turn(message["role"], message["content"], prefix)
                prefix = ""
        return ids + self.generation_prompt() if add_generation_prompt else ids

    def turn(self, role, text, prefix=""):
        enc, id_of = self.enc, self.id
        match self.family:
            case "velqora":
                return [4, *enc(role + "\n"), *enc(text), 6 if role == "assistant" else 5]
            case "gpt":
                return [3, *enc(role + "\n"), *enc(text), 4]
            case "gemma3":
                name = "user" if role == "user" else "model"
                return [105, *enc(f"{name}\n{prefix}{text.strip()}"), 106, *enc("\n")]
            case "gemma3-raw":
                calls = re.split("(</?think>)", f"{role}\n{text}")
                return [105, *(i for call in calls for i in enc(call)), 106, *enc("\n")]
            case "llama3":
                header = [id_of("<|start_header_id|>"), *enc(role), id_of("<|end_header_id|>")]
                return [*header, *enc("\n\n" + text.strip()), id_of("<|eot_id|>")]
            case "fish":
                body = enc(role + "\n") + enc(text)
            case "chatml" if role == "assistant":
                calls = re.split("(</?think>)", f"{role}\n{text}")
                body = [i for c in calls for i in ([id_of(c)] if c in MARKERS else enc(c))]
            case "chatml":
                body = enc(f"{role}\n{text}")
        return [id_of("<|im_start|>"), *body, id_of("<|im_end|>"), *enc("\n")]

    def generation_prompt(self):
        role = "model" if self.family.startswith("gemma3") else "assistant"
        header = self.turn(role, "")[: -1 - len(self.separator)]
        return [*header, self.id("<|voice|>")] if self.family == "fish" else header

    @property
    def separator(self):
        return [] if self.family in ("velqora", "gpt", "llama3") else self.enc("\n")

    @property
    def reply_end(self):
        return self.turn("assistant", "")[-1 - len(self.separator)]
