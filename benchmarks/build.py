"""Times the `bench` job on a log of the built-in conversations, repeated, from reading it to writing the last item.

    python benchmarks/build.py --conversations 10000 100000

Each size runs in a process of its own, so that its peak memory is its own. On a busy machine read the
CPU seconds: with one worker the job uses one core, so they are what the clock would show on an idle one.
"""

import argparse
import itertools
import json
import tempfile
import time
from collections.abc import Iterator
from typing import Any

import apart
from etils import epath

from hlt import defaults
from hlt.bench import corpus
from hlt.bench import job as bench
from hlt.chat.messages import system
from hlt.runtime import files


def records(count: int) -> Iterator[dict[str, Any]]:
    """Each has a policy of its own, because a copy of an earlier conversation gives no items."""
    for number, conversation in zip(range(count), itertools.cycle(corpus.conversations()), strict=False):
        policy, *turns = conversation.messages
        policy = system(f"{policy['content']} This is desk {number}.")
        yield {"messages": [policy, *turns], "tools": conversation.tools}


def measure(count: int, scratch: str | None) -> dict[str, Any]:
    with tempfile.TemporaryDirectory(dir=scratch) as folder:
        log, workdir = epath.Path(folder) / "log.jsonl", epath.Path(folder) / "bench"
        files.write_records(log, records(count))
        config = defaults.job(
            "bench", data=defaults.data("all") | {"source": str(log)}, bench=defaults.bench()
        )
        wall, cpu = time.perf_counter(), time.process_time()
        metrics = bench.run(config, workdir)
        wall, cpu = time.perf_counter() - wall, time.process_time() - cpu
        size = (workdir / bench.ITEMS).stat().length
    return {"items": metrics["items"], "seconds": wall, "cpu_seconds": cpu, "items_mib": size / 2**20}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--conversations", type=int, nargs="+", default=[10_000], help="the sizes to run")
    parser.add_argument("--scratch", help="a folder with about 30 kB free per conversation")
    args = parser.parse_args()
    for count in args.conversations:
        figures = {name: round(value, 2) for name, value in apart.run(measure, count, args.scratch).items()}
        print(json.dumps({"conversations": count} | figures), flush=True)


if __name__ == "__main__":
    main()
