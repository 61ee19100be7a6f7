"""TRL's data sets: a prompt with its completion, or with the chosen one of two."""

from typing import Any

from hlt.logs.layouts import Json, Log, find
from hlt.logs.runs import as_turns, has_turns


def read_record(record: Json, log: Log) -> list[Json] | None:
    if has_turns(record) or not isinstance(find(record, "prompt", "chosen"), list | str):
        return None
    prompt: list[Any] = as_turns(record.get("prompt") or [], "user")
    # In unpaired preference data, a false label marks a completion that should not be given.
    completion = None if record.get("label") is False else find(record, "completion", "chosen")
    reply = as_turns(completion or [], "assistant")
    if prompt and reply[: len(prompt)] == prompt:  # Some data sets repeat the prompt in each completion.
        reply = reply[len(prompt) :]
    return [record | {"messages": prompt, "response": reply or record.get("response")}]
