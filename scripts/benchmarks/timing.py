"""Timing a peer and ours in turn, on the same fresh input."""

import gc
import time
from collections.abc import Callable
from dataclasses import dataclass
from statistics import median
from typing import Any

ROUNDS = 5


@dataclass(frozen=True)
class Time:
    cpu: float
    wall: float

    def __sub__(self, other: "Time") -> "Time":
        return Time(self.cpu - other.cpu, self.wall - other.wall)


@dataclass(frozen=True)
class Result:
    interface: str
    peer: str
    theirs: Time
    ours: Time
    note: str = ""


def measure(work: Callable[[], Any]) -> tuple[Time, Any]:
    gc.collect(1)
    start = Time(time.process_time(), time.perf_counter())
    output = work()
    return Time(time.process_time(), time.perf_counter()) - start, output


def race(
    interface: str,
    peer: str,
    make_input: Callable[[], Any],
    theirs: Callable[[Any], Any],
    ours: Callable[[Any], Any],
    agree: Callable[[Any, Any], bool] = lambda a, b: a == b,
) -> Result:
    """The round with the median ratio of CPU times."""

    def run(side: Callable[[Any], Any], given: Any) -> tuple[Time, Any]:
        side(make_input())  # Engines share a thread's word cache, so each warms it for itself.
        return measure(lambda: side(given))

    rounds = []
    for _ in range(ROUNDS):
        given = make_input()
        their_time, their_output = run(theirs, given)
        our_time, our_output = run(ours, given)
        if not agree(their_output, our_output):
            raise AssertionError(f"{interface}: the output differs from that of {peer}")
        rounds.append((their_time.cpu / our_time.cpu, their_time, our_time))
        del their_output, our_output
    middle = median(ratio for ratio, _, _ in rounds)
    return next(Result(interface, peer, a, b) for ratio, a, b in rounds if ratio == middle)
