"""Langfuse's observations and traces, from its API or its exports. Each generation is one request to a model."""

from typing import Any

from hlt.logs.layouts import Json, Log, decoded, find, sessions_of
from hlt.logs.runs import as_turns, has_turns

_NO_REQUEST = ("SPAN", "EVENT", "AGENT", "CHAIN", "RETRIEVER", "EVALUATOR", "EMBEDDING", "GUARDRAIL")


def read_record(record: Json, log: Log) -> list[Json] | None:
    if isinstance(find(record, "observations.0"), dict):
        session = {"session_id": next(iter(sessions_of(record)), None)}
        return [found for inner in record["observations"] for found in _observation(session | inner)]
    return _observation(record) if record.get("type") in ("GENERATION", "TOOL", *_NO_REQUEST) else None


def _observation(observation: Json) -> list[Json]:
    trace = {"trace_id": find(observation, "traceId", "trace_id")}
    if sessions := sessions_of(observation):
        trace["session_id"] = sessions[0]
    request, response = decoded(observation.get("input")), decoded(observation.get("output"))
    if observation.get("type") == "TOOL" and observation.get("level") == "ERROR":
        call = find([response, decoded(observation.get("metadata"))], "0.tool_call_id", "1.tool_call_id")
        return [trace | {"failed_call_id": call}] if call else []
    if observation.get("type") != "GENERATION" or not request:
        return []
    if isinstance(request, list | str):
        request = _listed_request(as_turns(observation["input"], "user"))
    parameters = decoded(find(observation, "modelParameters", "model_parameters"))
    tools = find([parameters, decoded(observation.get("metadata"))], "0.tools", "1.tools")
    if isinstance(response, str) and has_turns(request):
        response = as_turns(response, "assistant")
    return [{"tools": tools} | request | trace | {"response": response}]


def _listed_request(entries: list[Any]) -> Json:
    """The LangChain integration lists each tool's schema after the turns, as if it were a result."""
    tools: list[Any] = []
    while entries and find(entries[-1], "role") == "tool" and not entries[-1].get("tool_call_id"):
        schema = entries[-1].get("content")
        is_built_in = isinstance(schema, dict) and set(schema) == {"type"}
        if not (is_built_in or find(schema, "function", "parameters", "input_schema")):
            break
        tools, entries = [schema, *tools], entries[:-1]
    return {"messages": entries} | ({"tools": tools} if tools else {})
