"""Times `hlt.check` on conversations of 50 turns, joined from the built-in corpus: python -m benchmarks.check

Each conversation is new when it is first timed. Its next actions are then timed too, as an agent would ask.
"""

import time
from collections import defaultdict
from collections.abc import Iterator

import numpy as np

import hlt
from hlt.bench import corpus
from hlt.chat.messages import Message, Tool

TURNS = 50


def long_conversations() -> Iterator[tuple[list[Message], list[Tool]]]:
    messages: list[Message] = []
    tools: dict[str, Tool] = {}
    for conversation in corpus.conversations(1500):
        messages += [
            message for message in conversation.messages if not messages or message["role"] != "system"
        ]
        tools |= {tool["function"]["name"]: tool for tool in conversation.tools}
        if len(messages) > TURNS + 6:
            yield messages, list(tools.values())
            messages, tools = [], {}


def milliseconds(messages: list[Message], tools: list[Tool], turn: int) -> float:
    start = time.process_time()
    hlt.check(messages[:turn], tools, messages[turn])
    return 1000 * (time.process_time() - start)


def main() -> None:
    times: dict[str, list[float]] = defaultdict(list)
    for number, (messages, tools) in enumerate(long_conversations()):
        turns = [at for at, message in enumerate(messages) if at >= TURNS and message["role"] == "assistant"]
        times["new tools and turns" if number else "first use"].append(
            milliseconds(messages, tools, turns[0])
        )
        for turn in turns[1:3]:
            kind = "call" if "tool_calls" in messages[turn] else "reply"
            times[f"a later {kind}"].append(milliseconds(messages, tools, turn))
    for name, series in times.items():
        median, high = np.percentile(series, [50, 95])
        print(f"{name}: median {median:.1f} CPU ms, 95th percentile {high:.1f}, n = {len(series)}")


if __name__ == "__main__":
    main()
