"""Times the log reader as a conversation grows, and measures its memory as a log of requests grows.

python -m benchmarks.read_logs
"""

import json
import tempfile
import time
import tracemalloc
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from hlt.chat.messages import Call, Message, assistant, number_calls, result, tool, user
from hlt.logs import read_conversations

TOOLS = [
    tool("find_order", "Look up an order.", {"type": "object", "properties": {"id": {"type": "string"}}})
]


def conversation(name: int, length: int) -> list[Message]:
    messages = []
    for order in (f"O-{name}-{number}" for number in range(length // 4)):
        call = Call("find_order", {"id": order})
        messages += [user(f"Where is {order}?"), assistant(calls=[call]), result("Sent."), assistant("Sent.")]
    return number_calls(messages)


def read(records: Iterable[dict[str, Any]], trace: bool = False) -> tuple[int, float]:
    """How many conversations the records give, and the CPU seconds or, with `trace`, the peak MiB."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "log.jsonl")
        with path.open("w") as file:
            file.writelines(json.dumps(record | {"tools": TOOLS}) + "\n" for record in records)
        if trace:
            tracemalloc.start()
        start = time.process_time()
        count = sum(1 for _ in read_conversations(str(path)))
        cost = tracemalloc.get_traced_memory()[1] / 2**20 if trace else time.process_time() - start
        tracemalloc.stop()
        return count, cost


def requests(count: int) -> Iterable[dict[str, Any]]:
    for messages in (conversation(name, 8) for name in range(count)):
        yield from ({"messages": messages[:end], "response": messages[end]} for end in range(1, 8, 2))


if __name__ == "__main__":
    read([{"messages": conversation(0, 4)}])  # This imports the layouts.
    for length in (5_000, 20_000, 80_000):
        print(f"{length} messages: {read([{'messages': conversation(0, length)}])[1]:.2f} s")
    for count in (500, 2_000):
        (merged, seconds), (_, peak) = read(requests(count)), read(requests(count), trace=True)
        print(
            f"{4 * count} requests, {merged} conversations: {seconds:.2f} s, {peak:.1f} MiB of Python objects"
        )
