"""OpenTelemetry's spans and events of GenAI requests, from OTLP, the SDKs' console exporters, Jaeger or Zipkin.

In today's conventions, a request's turns are one attribute. In earlier ones, which are still written, each turn
is an event or a set of numbered attributes.
"""

import dataclasses
import re
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from hlt.chat.normalise import decode
from hlt.logs.layouts import Json, Log, decoded, find, sessions_of
from hlt.logs.runs import as_turns, has_turns

_NESTING = re.compile(
    r"(?:resource|scope|instrumentation_?library)_?(?:spans|logs)|spans|log_?records|batches", re.I
)
_TRACE_IDS = ("traceId", "traceID", "trace_id", "context.trace_id", "spanContext.traceId")
_SPAN_IDS = ("spanId", "spanID", "span_id", "context.span_id", "spanContext.spanId", "id")
_TOOLS = "gen_ai.tool.definitions"
_MODEL_OPERATIONS = ("chat", "generate_content", "text_completion", None)
_TURN_EVENT = re.compile(r"gen_ai\.(?:(system|user|assistant|tool)\.message|choice)")
_NUMBERED = re.compile(r"(\d+)\.(?:message\.|message_content\.|tool_call\.|tool\.)?(.+)")


@dataclasses.dataclass
class _Span:
    trace: Any
    failed: bool = False
    attributes: Json = dataclasses.field(default_factory=dict)
    events: list[tuple[str, Json]] = dataclasses.field(default_factory=list)  # Each with its name.


def read_record(record: Json, log: Log) -> list[Json] | None:
    nested = any(isinstance(inner, list) and _NESTING.fullmatch(key) for key, inner in record.items())
    is_span = "attributes" in record or ("tags" in record and isinstance(record["tags"], dict))
    if has_turns(record) or not (nested or (is_span and find(record, *_TRACE_IDS, "name") is not None)):
        return None
    spans = _spans(record)
    offered = {span.trace: span.attributes[_TOOLS] for span in spans if _TOOLS in span.attributes}
    for span in spans:  # Some tracers list the tools once, on the agent's span.
        span.attributes.setdefault(_TOOLS, offered.get(span.trace))
    asked = [span for span in spans if span.attributes.get("gen_ai.operation.name") in _MODEL_OPERATIONS]
    requests = [request for request in map(_request, asked) if request["messages"]]
    # An agent's span sums up its requests, so it is read only in their absence, and if it shows the calls.
    requests = requests or [_request(span) for span in spans if "tool_call_response" in str(span.attributes)]
    failed = [(span.trace, span.attributes.get("gen_ai.tool.call.id")) for span in spans if span.failed]
    return requests + [{"trace_id": trace, "failed_call_id": call} for trace, call in failed if call]


def _spans(record: Json) -> list[_Span]:
    """An event may be inside its span, or a log record of its own that names the span."""
    spans: dict[Any, _Span] = {}
    for number, node in enumerate(_leaves(record)):
        trace, attributes = find(node, *_TRACE_IDS), _object(find(node, "attributes", "tags"))
        span = spans.setdefault((trace, find(node, *_SPAN_IDS) or number), _Span(trace))
        status = find(node, "status.code", "status.status_code", "status_code")
        span.failed |= status in (2, "ERROR", "STATUS_CODE_ERROR") or "error.type" in attributes
        span.attributes |= attributes
        if name := find(node, "eventName", "event_name") or attributes.get("event.name"):
            span.events.append((name, _object(node.get("body"))))
        for event in node.get("events") or ():
            fields = _object(event.get("attributes"))
            span.attributes |= {key: value for key, value in fields.items() if key.startswith("gen_ai.")}
            span.events.append((event.get("name", ""), _object(fields.get("gen_ai.event.content")) or fields))
    return list(spans.values())


def _leaves(node: Json) -> Iterator[Json]:
    lists = [inner for key, inner in node.items() if isinstance(inner, list) and _NESTING.fullmatch(key)]
    if not lists:
        yield node
    for inner in lists:
        for child in inner:
            yield from _leaves(child)


def _object(value: Any) -> Json:
    """Attributes or an event's body, from an object, JSON text or a list of keys with their values."""
    if isinstance(value, list):
        return {entry["key"]: _value(entry.get("value")) for entry in value}
    return found if isinstance(found := decoded(_value(value)), dict) else {}


def _value(value: Any) -> Any:
    """OTLP wraps each value in an object that names its type, and writes integers as text."""
    if value == {}:
        return None
    if not isinstance(value, dict) or len(value) > 1:
        return value
    [(key, inner)] = value.items()
    match key.replace("_v", "V"):
        case "arrayValue":
            return [_value(entry) for entry in inner.get("values", ())]
        case "kvlistValue":
            return _object(inner.get("values", []))
        case "intValue":
            return decode(inner, "an integer")
        case "stringValue" | "boolValue" | "doubleValue" | "bytesValue":
            return inner
    return value


def _request(span: _Span) -> Json:
    def logged(*keys: str) -> Any:
        values = (span.attributes.get(key) or _numbered(span.attributes, key) for key in keys)
        return next(filter(None, values), [])

    turns, reply = _from_events(span.events)
    turns = logged("gen_ai.input.messages", "llm.input_messages", "gen_ai.prompt") or turns
    reply = logged("gen_ai.output.messages", "llm.output_messages", "gen_ai.completion") or reply
    tools = decoded(logged(_TOOLS, "llm.request.functions", "llm.tools"))
    if isinstance(tools, list):
        tools = [find(tool, "json_schema") or tool for tool in tools]
    reply = as_turns(reply, "assistant")
    is_choices = span.attributes.get("gen_ai.operation.name") in _MODEL_OPERATIONS
    return {
        "messages": turns,
        "response": [{"role": "assistant"} | turn for turn in (reply[:1] if is_choices else reply)],
        "system": decoded(logged("gen_ai.system_instructions")),
        "tools": tools or None,
        "trace_id": span.trace,
        "session_id": next(iter(sessions_of(span.attributes)), None),
    }


def _from_events(events: list[tuple[str, Json]]) -> tuple[list[Json], list[Json]]:
    """The turns of a request, and of its reply."""
    turns: list[Json] = []
    reply: list[Json] = []
    for name, fields in events:
        if not (event := _TURN_EVENT.fullmatch(name)):
            continue
        if event[1]:
            turns.append({"role": event[1]} | fields | {"content": _content(fields.get("content"))})
        else:
            message = decoded(fields.get("message"))
            reply.append(message if isinstance(message, dict) else {"content": message})
    return turns, reply


def _content(content: Any) -> Any:
    """An attribute holds a list of parts as JSON text."""
    is_parts = find(decoded(content), "0.text", "0.toolUse", "0.toolResult", "0.tool_use_id") is not None
    return decoded(content) if is_parts else content


def _numbered(attributes: Json, prefix: str) -> list[Json]:
    """The list that keys such as `gen_ai.prompt.0.role` and `gen_ai.prompt.0.tool_calls.1.name` spell out."""
    entries: dict[int, Json] = defaultdict(dict)
    for key, value in attributes.items():
        if key.startswith(f"{prefix}.") and (found := _NUMBERED.fullmatch(key, len(prefix) + 1)):
            entries[int(found[1])][found[2].removeprefix("function.")] = value
    for entry in entries.values():
        entry["content"] = _numbered(entry, "contents") or _content(entry.get("content"))
        entry["tool_calls"] = _numbered(entry, "tool_calls") or entry.get("tool_calls")
    return [{k: v for k, v in entries[i].items() if v is not None} for i in sorted(entries)]
