"""MLflow's traces. A model's span holds a request and its response in the provider's own layout, as JSON text."""

from typing import Any

from hlt.chat.normalise import decode
from hlt.logs.layouts import Json, Log, find


def read_record(record: Json, log: Log) -> list[Json] | None:
    spans = find(record, "data.spans", "spans")
    if not isinstance(first := find(spans, "0.attributes"), dict) or "mlflow.spanType" not in first:
        return None
    metadata = find(record, "info.trace_metadata", "info.request_metadata", "trace_metadata") or {}
    assessments = find(record, "info.assessments", "assessments") or ()
    shared = {
        "trace_id": _field(spans[0], "traceRequestId"),
        "session_id": metadata.get("mlflow.trace.session"),
        "evaluation": {one.get("assessment_name"): find(one, "feedback.value") for one in assessments},
    }
    requests = [span for span in spans if _field(span, "spanType") in ("CHAT_MODEL", "LLM")]
    # An agent's own span sums up its requests, so it is read only in their absence.
    records = [_request(span) | shared for span in requests or spans[:1]]
    failed = [span for span in spans if "ERROR" in str(find(span, "status.code", "status_code"))]
    calls = [decode(span["attributes"].get("tool_call_id"), "a call's id") for span in failed]
    return records + [shared | {"failed_call_id": call} for call in calls if call]


def _request(span: Json) -> Json:
    request = _field(span, "spanInputs")
    request = request if isinstance(request, dict) else {"messages": request}
    return {"tools": _field(span, "chat.tools")} | request | {"response": _field(span, "spanOutputs")}


def _field(span: Json, name: str) -> Any:
    return decode(span["attributes"].get(f"mlflow.{name}"), f"a span's {name}")
