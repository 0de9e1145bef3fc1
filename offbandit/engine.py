"""Run a function over many items, on this machine's cores or on a Dask cluster, and give the results in order."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager
from contextvars import ContextVar, copy_context
from dataclasses import dataclass
from functools import cache
from itertools import count, islice
from threading import TIMEOUT_MAX, Lock
from typing import Any, Protocol, TypeVar

from offbandit.errors import InputError

Item = TypeVar("Item")
Output = TypeVar("Output")

CORES = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
CONNECT_SECONDS = 3

# Told (stage, done, total) as work proceeds. The command line draws it.
progress: ContextVar[Callable[[str, int, int], None]] = ContextVar("progress", default=lambda *_: None)


class Engine(Protocol):
    @property
    def threads(self) -> int: ...

    def map(self, work: Callable[[Item], Output], items: Iterable[Item]) -> Iterator[Output]: ...


@dataclass(frozen=True)
class Threads:
    """numpy, polars, pyarrow and compiled loops release the interpreter's lock, so threads use every core."""

    threads: int = CORES

    def map(self, work: Callable[[Item], Output], items: Iterable[Item]) -> Iterator[Output]:
        pool = ThreadPoolExecutor(self.threads)
        try:
            yield from _in_order((pool.submit(work, item) for item in items), ahead=2 * self.threads)
        finally:
            pool.shutdown(wait=False, cancel_futures=True)


@dataclass(frozen=True)
class Cluster:
    client: Any

    @property
    def threads(self) -> int:
        if not (threads := sum(self.client.nthreads().values())):
            raise InputError("The Dask scheduler has no workers. Start some with: dask worker ADDRESS")
        return int(threads)

    def map(self, work: Callable[[Item], Output], items: Iterable[Item]) -> Iterator[Output]:
        threads = self.threads
        # A task that returns the function ships it once, and runs again if the worker that holds it is lost.
        shipped = self._submit(lambda: work)
        yield from _in_order((self._submit(_apply, shipped, item) for item in items), ahead=3 * threads)

    def _submit(self, *call: Any) -> Any:
        import dask

        # Rows that only this machine holds travel inside their task, so that a lost worker loses nothing.
        with dask.config.set({"distributed.admin.large-graph-warning-threshold": "1TB"}):
            return self.client.submit(*call, pure=False)


class Watch:
    """Lets the threads at work report their progress, and stops them once one fails or the caller has gone."""

    def __init__(self, stage: str = "", total: int = 0) -> None:
        self.stage, self.total, self.done, self.show = stage, total, 0, progress.get()
        self.stop: BaseException | None = None
        self.lock = Lock()

    def __reduce__(self) -> tuple[Any, ...]:
        return Watch, ()  # on a cluster there is nobody to tell

    def __enter__(self) -> None:
        pass

    def __exit__(self, *failure: object) -> None:
        self.stop = InterruptedError()

    def advance(self, steps: int) -> None:
        if self.stop is not None:
            raise self.stop
        with self.lock:
            self.done += steps
            self.show(self.stage, min(self.done, self.total), self.total)


def engine_for(scheduler: Any = None) -> Engine:
    """Local threads, or the cluster behind a scheduler's address or a Dask client."""
    if scheduler is None:
        return Threads()
    if not isinstance(scheduler, str):
        return Cluster(scheduler)
    try:
        from distributed import Client
    except ImportError:
        raise InputError("--scheduler needs Dask. Install offbandit with its 'cluster' extra.") from None
    try:
        return Cluster(Client(scheduler, timeout=CONNECT_SECONDS, set_as_default=False))
    except (OSError, ValueError) as error:
        raise InputError(
            f"No Dask scheduler answers at {scheduler}. Check the address, or leave out --scheduler to run here."
        ) from error


def prefetched(items: Iterator[Item]) -> Iterator[Item]:
    """The same items, made a little ahead in another thread."""
    context = copy_context()  # so that they can report their progress
    for some in Threads(1).map(lambda _: context.run(list, islice(items, 1)), count()):
        if not some:
            return
        yield some[0]


def _apply(work: Callable[[Item], Output], item: Item) -> Output:
    return work(item)


def _in_order(futures: Iterable[Any], ahead: int) -> Iterator[Any]:
    """Keep only a few tasks in flight, so that memory does not grow with their number.

    Once polars has installed its signal handler, Ctrl-C breaks only into a wait that has a time limit.
    """
    waiting: deque[Any] = deque()
    for future in futures:
        waiting.append(future)
        if len(waiting) > ahead:
            yield waiting.popleft().result(TIMEOUT_MAX)
    while waiting:
        yield waiting.popleft().result(TIMEOUT_MAX)


def one_thread() -> AbstractContextManager[Any]:
    """Keep scikit-learn to the calling thread; import it first.

    We spread work over the cores ourselves. OpenMP's threads wait by spinning, which makes a fit several times slower
    beside any other busy process.
    """
    limit: AbstractContextManager[Any] = _thread_pools().limit(limits=1, user_api="openmp")
    return limit


@cache
def _thread_pools() -> Any:
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController()
