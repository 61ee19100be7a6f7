"""SWE-agent's `.traj` files. A demonstration is left out, because it is not what this run did."""

from hlt.logs.layouts import HIDDEN, Json, Log, find


def read_record(record: Json, log: Log) -> list[Json] | None:
    if find(record, "attempts.0.history") is not None:
        return [plain for attempt in record["attempts"] for plain in read_record(attempt, log) or ()]
    if not record.keys() >= {"history", "trajectory"}:
        return None
    turns: list[Json] = []
    has_functions = any(turn.get("tool_calls") for turn in record["history"])
    for turn in record["history"]:
        if turn.get("is_demo"):
            turn = HIDDEN
        elif turn.get("action") and not has_functions:  # The model wrote a command in its text.
            call = {"name": "bash", "arguments": {"command": turn["action"].strip()}}
            turn = turn | {"content": turn.get("thought"), "tool_calls": [call]}
        elif turn.get("role") == "tool" or (turns and turns[-1].get("tool_calls") and not has_functions):
            turn = {"tool_call_id": find(turn, "tool_call_ids.0")} | turn | {"role": "tool"}
        turns.append(turn)
    return [record | {"messages": turns}]
