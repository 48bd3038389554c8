"""Shares long runs of independent checks among the machine's cores."""

import gc
import multiprocessing
import os
import signal
import sys
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import BrokenExecutor, ProcessPoolExecutor
from typing import Any, TypeVar

T = TypeVar("T")

# A second or two of work, which is worth a process.
_CALLS_PER_WORKER = 300
_CALLS_PER_BATCH = 30
# Each ends up with its own copy of much of the simulation.
_MOST_WORKERS = 4

_inherited: list[Callable[[int], Any]] = []


def results_of(function: Callable[[int], T], count: int) -> Iterator[T]:
    """`function` of each number below `count`, in order. Its side effects may be lost."""
    workers = min(_usable_cores(), count // _CALLS_PER_WORKER, _MOST_WORKERS)
    if workers < 2:
        yield from map(function, range(count))
        return
    # A worker that searched the inherited objects for cycles would copy every page of them.
    gc.freeze()
    pool = ProcessPoolExecutor(workers, multiprocessing.get_context("fork"), _inherit, (function,))
    try:
        yield from pool.map(_call, range(count), chunksize=_CALLS_PER_BATCH)
    except BrokenExecutor:
        raise ChildProcessError("a worker was killed, perhaps for lack of memory") from None
    finally:
        pool.shutdown(cancel_futures=True)
        gc.unfreeze()


def _usable_cores() -> int:
    """A simulation can't be pickled, so workers are forked, and only where that is safe."""
    if sys.platform != "linux" or multiprocessing.current_process().daemon:
        return 1
    return len(os.sched_getaffinity(0)) if threading.active_count() == 1 else 1


def _inherit(function: Callable[[int], Any]) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The parent answers it.
    threading.Thread(target=_end_with_parent, daemon=True).start()
    _inherited.append(function)


def _end_with_parent() -> None:
    """A parent that is killed can't shut its pool down."""
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)


def _call(number: int) -> Any:
    return _inherited[-1](number)
