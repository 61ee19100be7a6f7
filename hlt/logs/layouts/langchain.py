"""LangChain's messages, from `messages_to_dict`, `dumps` or `model_dump`, and LangSmith's runs that hold them."""

from hlt.logs.layouts import HIDDEN, Json, Log, find

_TYPES = ("human", "ai", "system", "tool", "function", "chat", "remove")


def read_record(record: Json, log: Log) -> list[Json] | None:
    turns = find(record, "values.messages", "channel_values.messages", "checkpoint.channel_values.messages")
    if turns is not None:  # LangGraph saves a thread's state.
        return [record | {"messages": turns}]
    if record.get("run_type", "llm") != "llm":
        return _model_runs(record) or (None if find(record, "outputs.messages") else [])
    if isinstance(find(record, "messages.0"), list):  # A model is given a batch of conversations.
        return [record | {"messages": record["messages"][0]}]
    return None


def _model_runs(run: Json) -> list[Json]:
    """The requests among the runs under a chain."""
    if run.get("run_type") != "llm":
        return [found for child in run.get("child_runs") or () for found in _model_runs(child)]
    batch = find(run, "inputs.messages.0")
    return [run | {"messages": batch} if isinstance(batch, list) else run]


def read_turn(turn: Json) -> Json | None:
    kind = turn["id"][-1] if turn.get("lc") else turn.get("type")
    if not kind and "additional_kwargs" not in turn:
        return None
    kind = str(kind).removesuffix("Chunk").removesuffix("Message").lower()
    if kind not in _TYPES and "additional_kwargs" not in turn:
        return None
    fields = turn.get("kwargs") or turn.get("data") or turn
    # A call that LangChain could not parse is kept too, because the conversation is not whole without it.
    calls = (fields.get("tool_calls") or []) + (fields.get("invalid_tool_calls") or [])
    calls = calls or find(fields, "additional_kwargs.tool_calls", "additional_kwargs.function_call")
    return HIDDEN if kind == "remove" else fields | {"role": fields.get("role") or kind, "tool_calls": calls}
