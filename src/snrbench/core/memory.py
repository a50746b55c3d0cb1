"""The process's memory, and `ulimit -v`, which counts what it reserves, used or not."""

import ctypes
import os
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from snrbench.core.errors import UserError

# Libraries report a refused allocation under many types of exception.
_REFUSED = re.compile(
    r"(cannot|can't|could not|failed to|unable to) (allocate|map) |memory allocation|bad_alloc"
    r"|out of memory|OOM when|can't start new thread",
    re.IGNORECASE,
)
_M_ARENA_MAX = -8  # of glibc's mallopt
_THREADS = 2


def address_limit() -> int | None:
    """In bytes."""
    try:
        import resource
    except ImportError:  # Windows has neither the module nor the limit
        return None
    soft, _ = resource.getrlimit(resource.RLIMIT_AS)
    return None if soft == resource.RLIM_INFINITY else soft


def named_limit() -> str:
    """The limit as the user's shell shows it, or "" without one."""
    limit = address_limit()
    return f"ulimit -v {limit // 1024} ({limit / 1e9:.1f} GB)" if limit else ""


def is_memory_error(error: BaseException | None) -> bool:
    """Whether an allocation was refused, even if another error has wrapped that one."""
    while error is not None:
        if isinstance(error, MemoryError):
            return True
        if not isinstance(error, UserError) and _REFUSED.search(str(error)):
            return True
        error = error.__context__
    return False


def reserve_less() -> None:
    """Each thread reserves about 100 MB, and libraries start one for each of a node's cores."""
    if address_limit():
        os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
        os.environ.setdefault("OMP_NUM_THREADS", str(min(_THREADS, os.cpu_count() or 1)))
        arenas = os.environ.setdefault("MALLOC_ARENA_MAX", "1")  # for the processes that we start
        with suppress(AttributeError, ValueError):  # only glibc has arenas
            ctypes.CDLL(None).mallopt(_M_ARENA_MAX, int(arenas))


@contextmanager
def naming_the_limit() -> Iterator[None]:
    try:
        yield
    except Exception as error:
        if not (limit := named_limit()) or not is_memory_error(error) or limit in str(error):
            raise
        raise UserError(
            f"the work doesn't fit under {limit}. Raise that limit, or run it on a compute "
            f"node.\n  {str(error).strip() or type(error).__name__:.400}"
        ) from None


@contextmanager
def within_the_limit() -> Iterator[None]:
    """For a whole command, before it imports any library that computes."""
    reserve_less()
    if limit := named_limit():
        # A native library that is refused memory may abort, and then nothing more can be said.
        print(f"Note: memory is limited by {limit}", file=sys.stderr, flush=True)
    with naming_the_limit():
        yield


def release_freed() -> None:
    """Small results between freed arrays keep glibc from using those again, and the heap grows."""
    if trim := sys.platform == "linux" and getattr(ctypes.CDLL(None), "malloc_trim", None):
        trim(0)
