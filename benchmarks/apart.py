"""Runs each side of a comparison in a process of its own, so that neither holds the other's memory or threads."""

import multiprocessing
import resource
import sys
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from typing import Any


def run(function: Callable[..., dict[str, Any]], *arguments: Any) -> dict[str, Any]:
    """The function's figures, with the whole process's CPU `seconds` and `peak_gib`."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(_with_usage, function, arguments).result()


def _with_usage(function: Callable[..., dict[str, Any]], arguments: tuple[Any, ...]) -> dict[str, Any]:
    figures = function(*arguments)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    return {"seconds": time.process_time(), "peak_gib": peak / 2**30} | figures
