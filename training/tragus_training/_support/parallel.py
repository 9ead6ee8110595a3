"""An ordered `map` over one worker process per CPU core."""

import ctypes
import logging
import mmap
import multiprocessing
import os
import pickle
import signal
import tempfile
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any, TypeVar

from threadpoolctl import threadpool_limits

from tragus_training._support.process import configure_allocator, get_scratch_directory

Item = TypeVar("Item")
Result = TypeVar("Result")

_PENDING_ITEMS_PER_WORKER = 4  # keeps a worker busy without buffering every result
_ALIGNMENT_BYTES = 64
_PR_SET_PDEATHSIG = 1
_MAP_NORESERVE = 0x4000  # lets a private mapping exceed physical memory; `mmap` exports it from Python 3.13

_worker_function: Callable[[Any], Any]


def map_in_parallel(function: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
    """Yield `function(item)` for each of `items`, in order. All three must be picklable.

    Workers are spawned, because forking a process that has threads can deadlock. `function` is pickled once, and its
    contiguous arrays reach the workers through one memory-mapped file, so a corpus is not duplicated per worker.
    """
    worker_count = len(os.sched_getaffinity(0))
    pending: deque[Future[Result]] = deque()
    with tempfile.TemporaryFile(dir=get_scratch_directory()) as file:
        _dump_function(function, file)
        context = multiprocessing.get_context("spawn")
        with _mask_terminal_signals():
            pool = ProcessPoolExecutor(worker_count, context, _initialize_worker, (os.getpid(), file.fileno()))
        try:
            for item in items:
                with _mask_terminal_signals():
                    pending.append(pool.submit(_invoke_worker_function, item))
                if len(pending) > _PENDING_ITEMS_PER_WORKER * worker_count:
                    yield pending.popleft().result()
            while pending:
                yield pending.popleft().result()
        except BrokenProcessPool as error:
            raise ChildProcessError(
                "a worker process was killed, most likely because memory ran out; "
                "free some, or use fewer cores, as in `taskset -c 0-3 tragus ...`"
            ) from error
        except BaseException:  # an error or an interrupt must not wait for the pending items
            for worker in multiprocessing.active_children():
                worker.kill()
            raise
        finally:
            pool.shutdown()


@contextmanager
def _mask_terminal_signals() -> Iterator[None]:
    """Block the signals that a terminal sends to the whole process group. New processes inherit the mask."""
    previous_mask = signal.pthread_sigmask(signal.SIG_BLOCK, (signal.SIGINT, signal.SIGHUP))
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, previous_mask)


def _dump_function(function: Callable[[Any], Any], file: IO[bytes]) -> None:
    """Write the pickle of `function` with the sizes of its out-of-band buffers, then each buffer, aligned."""
    buffers: list[pickle.PickleBuffer] = []
    payload = pickle.dumps(function, protocol=5, buffer_callback=buffers.append)
    pickle.dump((payload, [buffer.raw().nbytes for buffer in buffers]), file)
    for buffer in buffers:
        file.write(bytes(-file.tell() % _ALIGNMENT_BYTES))
        file.write(buffer.raw())
    file.flush()


def _load_function(path: Path) -> Callable[[Any], Any]:
    """Read the output of `_dump_function`, mapping its buffers copy-on-write."""
    with path.open("rb") as file:
        payload, buffer_sizes = pickle.load(file)
        offset = file.tell()
        mapping = memoryview(mmap.mmap(file.fileno(), 0, mmap.MAP_PRIVATE | _MAP_NORESERVE))
    buffers = []
    for size in buffer_sizes:
        offset += -offset % _ALIGNMENT_BYTES
        buffers.append(mapping[offset : offset + size])
        offset += size
    return pickle.loads(payload, buffers=buffers)


def _initialize_worker(parent_pid: int, file_descriptor: int) -> None:
    global _worker_function
    ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
    if os.getppid() != parent_pid:  # the parent died before prctl took effect
        os._exit(1)
    logging.basicConfig(format="tragus: %(message)s")
    configure_allocator()
    # One BLAS thread, in loaded libraries and in later ones, makes rounding independent of the core count.
    threadpool_limits(1)
    os.environ.update(OPENBLAS_NUM_THREADS="1", OMP_NUM_THREADS="1")
    _worker_function = _load_function(Path(f"/proc/{parent_pid}/fd/{file_descriptor}"))


def _invoke_worker_function(item: Any) -> Any:
    return _worker_function(item)
