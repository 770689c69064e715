"""Timing ours and its peers on the same new input."""

import cProfile
import gc
import operator
import pickle
import pstats
import random
import sys
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from math import ceil
from typing import Any

Work = Callable[[Any], Any]
Agree = Callable[[Any, Any], bool]  # It is given the expected output, and a side's.

_SLICES = 12
_SETTLING_SECONDS = 0.002


@dataclass(frozen=True)
class Time:
    cpu: float
    wall: float

    def __add__(self, other: Time) -> Time:
        return Time(self.cpu + other.cpu, self.wall + other.wall)

    def __sub__(self, other: Time) -> Time:
        return Time(self.cpu - other.cpu, self.wall - other.wall)


@dataclass(frozen=True)
class Result:
    work: str
    ours: Time
    peers: dict[str, Time]

    def cpu_ratio(self, peer: str) -> float:
        return self.peers[peer].cpu / self.ours.cpu

    def wall_ratio(self, peer: str) -> float:
        return self.peers[peer].wall / self.ours.wall


@dataclass(frozen=True)
class Peer:
    name: str
    work: Work
    agree: Agree | None = None  # None where it is not meant to give our result.


class Side:
    """One runner's inputs, its time so far and its last output."""

    def __init__(self, work: Work, inputs: Sequence[Any]) -> None:
        self._work = work
        # A string keeps its hash and its UTF-8 form, which one side would work out for the next.
        self._inputs = pickle.loads(pickle.dumps(inputs))
        self.time = Time(0, 0)
        self.output: Any = None

    def run(self, part: slice = slice(None)) -> None:
        inputs = self._inputs[part]
        # Or one side would pay for the collector's walk over the others' objects, and the inputs.
        gc.freeze()
        start = read_clocks()
        for given in inputs:
            self.output = self._work(given)
        wall = time.perf_counter()
        # An engine's threads spin on after a call, and that time is not the next side's.
        time.sleep(_SETTLING_SECONDS)
        self.time += Time(time.process_time(), wall) - start
        gc.unfreeze()
        _settle_allocator()


def _settle_allocator() -> None:
    """glibc sorts freed memory only as large blocks are next asked for, some each time. After
    stock's many small allocations, that would add a third to the next side's slice."""
    blocks = [bytearray(size) for size in range(2000, 17_000, 50)]
    blocks.clear()


@dataclass(frozen=True)
class Race:
    """Each side is called once on each input, with no warm-up.

    `reference` makes the output that is expected for the last input. Without it, that is the last
    peer's output.
    """

    work: str
    inputs: Sequence[Any]
    ours: Work
    peers: Sequence[Peer]
    agree: Agree = operator.eq
    reference: Work | None = None

    def run(self, profile: bool = False) -> Result:
        def profiled(given: Any) -> Any:
            return profiler.runcall(self.ours, given)

        profiler = cProfile.Profile()
        ours = Side(profiled if profile else self.ours, self.inputs)
        peers = {peer.name: Side(peer.work, self.inputs) for peer in self.peers}
        _take_turns([ours, *peers.values()], len(self.inputs))
        if profile:
            statistics = pstats.Stats(profiler, stream=sys.stderr)
            statistics.strip_dirs().sort_stats("time").print_stats(25)
        self._check(ours, peers)
        return Result(self.work, ours.time, {name: side.time for name, side in peers.items()})

    def _check(self, ours: Side, peers: dict[str, Side]) -> None:
        expected = peers[self.peers[-1].name].output
        if self.reference:
            expected = self.reference(self.inputs[-1])
        if not self.agree(expected, ours.output):
            raise AssertionError(f"{self.work}: our output is not the expected one")
        for peer in self.peers:
            if peer.agree and not peer.agree(expected, peers[peer.name].output):
                raise AssertionError(f"{self.work}: that of {peer.name} is not the expected output")


def _take_turns(sides: list[Side], count: int) -> None:
    """Slice by slice, so that a change in the machine's speed hits all sides alike."""
    size = ceil(count / _SLICES)
    rng = random.Random(0)
    for start in range(0, count, size):
        # In a fixed order, one side would always find the processor's caches as stock left them.
        for side in rng.sample(sides, len(sides)):
            side.run(slice(start, start + size))


def read_clocks() -> Time:
    return Time(time.process_time(), time.perf_counter())
