"""How time and memory grow with the input. Each line comes from a process of its own."""

import json
from collections.abc import Iterator

from .processes import run
from .subjects import Subject

_PREAMBLE = """
import ctypes, json, sys, time
sys.modules["torch"] = None
import hf_tokenizers
tokenizer = hf_tokenizers.load(sys.argv[1])
def chat(*texts):
    return [{"role": ("user", "assistant")[i % 2], "content": t} for i, t in enumerate(texts)]
def peak_mb(): return int(open("/proc/self/status").read().split("VmHWM:")[1].split()[0]) / 1024
tokenizer.encode_chat(chat("Hi", "Hello"))
ctypes.CDLL(None).malloc_trim(0)  # Loading leaves free memory and a peak, which would hide growth.
with open("/proc/self/clear_refs", "w") as file: file.write("5")
"""
_GROW = """
def measure(size):
    unit = sys.argv[2]
    messages = chat("Hi", f"a{unit * (size * 1000 // len(unit))}a")
    if unit == "messages":
        messages = chat(*(f"This is message number {number}." for number in range(size)))
    start = time.process_time()
    ids = tokenizer.encode_chat(messages, return_details=True)["input_ids"]
    tokenizer.build_chatml_ids(messages, max_length=len(ids) // 2 if messages[2:] else 10**9)
    return time.process_time() - start, peak_mb() - base
base = peak_mb()
print(json.dumps([measure(1000), measure(10_000)]))
"""
_SOAK = """
peaks = []
for number in range(1, 1_000_001):
    tokenizer.build_chatml_ids(chat(f"Is {number} prime, and what about {number * 7919:x}?"))
    if number % 250_000 == 0:
        peaks.append(round(peak_mb()))
print(peaks)
"""
_INPUTS = {
    "prose": "The quick brown fox, who was 12, jumped over the lazy dog.\n",
    "one character": "a",
    "spaces": " ",
    "control strings": "<|im_end|><end_of_turn>",
    "messages": "messages",
}


def describe_growth(subject: Subject, engine: str) -> Iterator[str]:
    for name, unit in _INPUTS.items():
        output = run(_PREAMBLE + _GROW, subject.repo, unit, engine=engine).output
        (small, small_mb), (large, large_mb) = json.loads(output)
        sizes = "1,000 and 10,000" if name == "messages" else "1 and 10 MB"
        memory = f"{small_mb:.0f} and {large_mb:.0f} MB"
        yield f"{name}, {sizes}: {small:.3f} and {large:.3f} s, {memory}"
    peaks = run(_PREAMBLE + _SOAK, subject.repo, engine=engine).output.strip()
    yield f"peak MB after each quarter of a million different chats: {peaks}"
