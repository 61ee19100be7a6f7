"""What is kept for reuse: compiled programs and freed memory."""

import ctypes
import gc
import os
import platform
from pathlib import Path

_TRIM_THRESHOLD, _TOP_PAD, _MMAP_MAX, _ARENA_MAX = -1, -2, -4, -8  # options of glibc's mallopt
_FEW_CORES = 8


def cache_compilations(folder: str = "") -> None:
    """Keeps compiled programs in `folder` or the user's cache, unless JAX has been told where to."""
    import jax

    if jax.config.jax_compilation_cache_dir is None:
        home = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
        jax.config.update("jax_compilation_cache_dir", folder or str(home / "hlt" / "jax"))
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.2)


def keep_freed_memory() -> None:
    """Stops glibc from returning large blocks to the kernel, which would zero them again for every array.

    For runs on a CPU, where page faults otherwise take up to a fifth of the time. It affects the whole process.
    """
    if platform.libc_ver()[0] == "glibc":
        for option, value in ((_TRIM_THRESHOLD, 2**31 - 1), (_TOP_PAD, 2**27), (_MMAP_MAX, 0)):
            ctypes.CDLL(None).mallopt(option, value)


def share_one_heap() -> None:
    """Lets XLA's threads keep freed memory too. A thread's own heap maps every block of over 64 MiB afresh.

    It works only before JAX starts its threads. Many cores would queue for the one heap, so they keep theirs.
    """
    if platform.libc_ver()[0] == "glibc" and (os.cpu_count() or 1) <= _FEW_CORES:
        ctypes.CDLL(None).mallopt(_ARENA_MAX, 1)


def return_freed_memory(collect: bool = True) -> None:
    """Gives the kernel what has been freed. Kept for ever, blocks of many sizes fragment the heap.

    `collect` first frees the arrays that only a reference cycle holds, which is too slow for every batch.
    """
    if collect:
        gc.collect()
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)
