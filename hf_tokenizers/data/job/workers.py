"""Where shards run: in this process, in a pool of processes, or on a Dask cluster."""

import gc
import logging
import multiprocessing
import os
import signal
import sys
import threading
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import CancelledError, Executor, Future, ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from contextlib import contextmanager

_CONNECT_SECONDS = 10
_MAX_WINDOWS_WORKERS = 61  # Python refuses a larger pool there.


def count_cores() -> int:
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def limit_threads() -> None:
    """There is a worker for each core, so the engines must not start a thread for each as well."""
    os.environ.update(
        RAYON_NUM_THREADS="1", FASTOKENS_BPE_THREADS="1", TOKENIZERS_PARALLELISM="false"
    )


def map_in_order[Task, Result](
    function: Callable[[Task], Result], tasks: Iterable[Task], workers: int, scheduler: str | None
) -> Generator[Result]:
    """Like `map`. Only a few tasks are taken ahead of their results, so memory stays flat."""
    if workers == 1 and scheduler is None:
        yield from map(function, tasks)
        return
    with _open_cluster(scheduler) if scheduler else _open_pool(workers) as (executor, count_slots):
        running: deque[Future[Result]] = deque()
        for task in tasks:
            running.append(executor.submit(function, task))
            while running and (running[0].done() or len(running) >= 2 * count_slots()):
                yield running.popleft().result()
        while running:
            yield running.popleft().result()


@contextmanager
def _open_pool(workers: int) -> Iterator[tuple[Executor, Callable[[], int]]]:
    if sys.platform == "win32":
        workers = min(workers, _MAX_WINDOWS_WORKERS)
    # Forked workers share the loaded tokenizer, which saves each of them seconds and its memory.
    context = multiprocessing.get_context("fork" if sys.platform == "linux" else "spawn")
    pool = ProcessPoolExecutor(workers, context, initializer=_prepare_process)
    try:
        yield pool, lambda: workers
    except BrokenProcessPool:
        raise ValueError(
            "A worker process died, perhaps for lack of memory. "
            "Run the command again, with fewer --workers, to resume."
        ) from None
    finally:
        pool.shutdown(cancel_futures=True)


def _prepare_process() -> None:
    limit_threads()
    gc.freeze()  # A collection would write to every object, and so copy the parent's memory.
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is the parent's to answer.
    threading.Thread(target=_exit_with_parent, daemon=True).start()


def _exit_with_parent() -> None:
    """The workers of a job that was killed would otherwise wait for tasks for ever."""
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)


@contextmanager
def _open_cluster(address: str) -> Iterator[tuple[Executor, Callable[[], int]]]:
    try:
        import dask
        import distributed
    except ImportError:
        raise ValueError("--scheduler needs Dask: pip install distributed") from None
    try:
        client = distributed.Client(address, timeout=_CONNECT_SECONDS, set_as_default=False)
    except OSError:
        raise ValueError(f"No Dask scheduler answers at {address}.") from None
    # Rows of a file that workers cannot seek in travel with their task, on purpose.
    settings = {"distributed.admin.large-graph-warning-threshold": "1 GB"}
    with _silence("distributed.client"), client, dask.config.set(settings):
        try:
            # Counted as the job goes, since workers come and leave.
            yield client.get_executor(pure=False), lambda: sum(client.nthreads().values()) or 1
        except distributed.KilledWorker:
            raise ValueError(
                "Several Dask workers died on one shard, perhaps for lack of memory. "
                "Run the command again to resume."
            ) from None
        except Exception as error:
            # Dask's error for a lost scheduler depends on which of its calls notices first.
            if client.status == "running" and not isinstance(error, CancelledError | OSError):
                raise
            raise ValueError(
                f"The connection to the Dask scheduler at {address} was lost "
                f"({type(error).__name__}). Run the command again to resume."
            ) from None


@contextmanager
def _silence(name: str) -> Iterator[None]:
    """Dask's client logs a traceback for each failure that it then raises."""
    logger = logging.getLogger(name)
    level = logger.level
    logger.setLevel(logging.CRITICAL + 1)
    try:
        yield
    finally:
        logger.setLevel(level)
