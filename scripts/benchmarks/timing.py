"""Timing a peer and ours on the same new input."""

import cProfile
import gc
import operator
import pstats
import sys
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

Work = Callable[[Any], Any]


@dataclass(frozen=True)
class Time:
    cpu: float
    wall: float

    def __sub__(self, other: "Time") -> "Time":
        return Time(self.cpu - other.cpu, self.wall - other.wall)


@dataclass(frozen=True)
class Result:
    work: str
    peer: str
    theirs: Time
    ours: Time
    note: str = ""


@dataclass(frozen=True)
class Race:
    """Each side is called once on each input, with no warm-up.

    `agree` is given the peer's output and ours for the last input. Where the peer is not meant to
    give our result, `reference` makes the output to compare with instead.
    """

    work: str
    peer: str
    inputs: Sequence[Any]
    theirs: Work
    ours: Work
    agree: Callable[[Any, Any], bool] = operator.eq
    reference: Work | None = None

    def run(self, profile: bool = False) -> Result:
        # Not call by call in turn: two fastokens engines would clear each other's word cache.
        their_time, _, expected = time_calls(self.theirs, self.inputs)
        profiler = cProfile.Profile()
        work = (lambda given: profiler.runcall(self.ours, given)) if profile else self.ours
        our_time, first_call, found = time_calls(work, self.inputs)
        if profile:
            statistics = pstats.Stats(profiler, stream=sys.stderr)
            statistics.strip_dirs().sort_stats("time").print_stats(20)
        if not self.agree(self.reference(self.inputs[-1]) if self.reference else expected, found):
            raise AssertionError(f"{self.work}: our output is not the expected one")
        note = f"{len(self.inputs)} calls, our first {first_call.cpu * 1000:.1f} ms"
        return Result(self.work, self.peer, their_time, our_time, note)


def read_clocks() -> Time:
    return Time(time.process_time(), time.perf_counter())


def time_calls(work: Work, inputs: Sequence[Any]) -> tuple[Time, Time, Any]:
    """The time of all calls, that of the first, and the last output."""
    # Or one side would pay for the collector's walk over the other's objects, and the inputs.
    gc.freeze()
    start = read_clocks()
    output = work(inputs[0])
    first_call = read_clocks() - start
    for given in inputs[1:]:
        output = work(given)
    elapsed = read_clocks() - start
    gc.unfreeze()
    return elapsed, first_call, output
