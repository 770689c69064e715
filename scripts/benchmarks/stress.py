"""How time and memory grow with the input. Each line comes from a process of its own."""

import json
from collections.abc import Iterator

from .processes import run
from .subjects import Bench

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
# A chat's number chooses its roles and which texts are empty, so no two have the same shape.
_SHAPES = """
peaks, count, roles = [], int(sys.argv[2]), ("system", "user", "assistant")
for number in range(1, count + 1):
    digits = (number // 6**place % 6 for place in range(8))
    messages = [{"role": roles[d // 2], "content": f"Is {number} odd?" * (d % 2)} for d in digits]
    tokenizer.build_chatml_ids(messages + chat("And why?"))
    if number % (count // 4) == 0:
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


def describe_growth(bench: Bench) -> Iterator[str]:
    for name, unit in _INPUTS.items():
        output = run(_PREAMBLE + _GROW, bench.subject.folder, unit, engine=bench.engine).output
        (small, small_mb), (large, large_mb) = json.loads(output)
        sizes = "1,000 and 10,000" if name == "messages" else "1 and 10 MB"
        figures = f"{small:.3f} and {large:.3f} s, {small_mb:.0f} and {large_mb:.0f} MB"
        yield f"{bench.subject.name}, {bench.engine}, {name}, {sizes}: {figures}"


def describe_shapes(bench: Bench, count: int) -> Iterator[str]:
    count = round(count * bench.scale)
    peaks = run(_PREAMBLE + _SHAPES, bench.subject.folder, count, engine=bench.engine).output
    yield f"Peak MB after each quarter of {count:,} chats of different shapes: {peaks.strip()}"
