"""Measures the log reader's time and memory at a usual size and at ten times that.

python -m benchmarks.read_logs
"""

import json
import tempfile
import time
import tracemalloc
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from hlt.chat.messages import Call, Message, assistant, calls_of, number_calls, result, tool, user
from hlt.logs import read_conversations

Json = dict[str, Any]

TOOLS = [
    tool("find_order", "Look up an order.", {"type": "object", "properties": {"id": {"type": "string"}}})
]


def conversation(name: int, length: int) -> list[Message]:
    messages = []
    for order in (f"O-{name}-{number}" for number in range(length // 4)):
        call = Call("find_order", {"id": order})
        messages += [user(f"Where is {order}?"), assistant(calls=[call]), result("Sent."), assistant("Sent.")]
    return number_calls(messages)


def requests(size: int) -> Iterable[Json]:
    """Short conversations, with one record a request."""
    for messages in (conversation(name, 8) for name in range(size // 4)):
        for end in range(1, 8, 2):
            yield {"messages": messages[:end], "response": messages[end], "tools": TOOLS}


def one_conversation(size: int) -> Iterable[Json]:
    yield {"messages": conversation(0, size), "tools": TOOLS}


def chained_responses(size: int) -> Iterable[Json]:
    """One conversation whose history stays with the provider, newest request first."""
    for number in reversed(range(size)):
        response = {"id": f"r{number}", "output": [assistant(f"It is {number}.")]}
        previous = f"r{number - 1}" if number else None
        yield {"input": "And now?", "previous_response_id": previous, "response": response, "tools": TOOLS}


def claude_code_session(size: int) -> Iterable[Json]:
    for number, message in enumerate(conversation(0, size)):
        block: Json = {
            "type": "tool_result" if message["role"] == "tool" else "text",
            "text": message["content"],
        }
        for call in calls_of(message):
            block = {"type": "tool_use", "name": call.name, "input": call.arguments}
        role = "assistant" if message["role"] == "assistant" else "user"
        yield {
            "type": role,
            "uuid": number + 1,
            "parentUuid": number or None,
            "message": {"content": [block]},
        }


def measure(write: Callable[[int], Iterable[Json]], size: int) -> str:
    """Memory is traced in a second reading, because tracing is slow."""
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "tools.json").write_text(json.dumps(TOOLS))
        with Path(folder, "log.jsonl").open("w") as file:
            file.writelines(json.dumps(record) + "\n" for record in write(size))
        start = time.process_time()
        count = sum(1 for _ in read_conversations(folder, strict=True))
        seconds = time.process_time() - start
        tracemalloc.start()
        sum(1 for _ in read_conversations(folder))
        peak = tracemalloc.get_traced_memory()[1] / 2**20
        tracemalloc.stop()
    return (
        f"{write.__name__}, {size}: {count} conversations, {seconds:.2f} s, {peak:.1f} MiB of Python objects"
    )


if __name__ == "__main__":
    measure(claude_code_session, 4)  # This imports the layouts.
    for write in (requests, one_conversation, chained_responses, claude_code_session):
        for size in (1_000, 10_000):
            print(measure(write, size))
