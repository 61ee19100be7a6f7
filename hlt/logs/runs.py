"""Finds the turns, the tools, the task and the verdict in one record, whichever program wrote it."""

import dataclasses
import itertools
import re
from typing import Any

from hlt.chat.messages import Call, Message, calls_of
from hlt.chat.normalise import decode, shown
from hlt.logs.layouts import HIDDEN, Json, decoded, find, is_turn, sessions_of
from hlt.logs.marks import success_of
from hlt.logs.records import Place
from hlt.logs.tools import Toolset, read_tools
from hlt.logs.turns import Turn, read_turns

_TURN_KEYS = ("messages", "conversations", "conversation", "traj", "input")
_REQUESTS = ("request", "body", "request_body", "kwargs", "inputs", "input", "inputBodyJson", "modelInput")
_RESPONSES = ("response", "response_body", "outputs", "output.outputBodyJson", "modelOutput", "output")
_TOOLS = ("tools", "functions", "toolConfig.tools", "model_parameters.tools", "extra.invocation_params.tools")
_TRACE_KEYS = ("trace_id", "traceId", "traceID", "metadata.trace_id", "context.trace_id")
_CALLS_KEY = re.compile(r"(?:tool|function)s?[_-]?(?:call|invocation|use|execution|request)s?", re.I)
_END_MARK = re.compile(r"###(?:STOP|TRANSFER|OUT-OF-SCOPE)###")


@dataclasses.dataclass(frozen=True)
class Run:
    """A conversation as far as one record shows it."""

    place: Place
    turns: list[Turn]
    tools: Toolset | None  # None where the record does not say.
    domain: str = ""
    task: str = ""
    success: bool | None = None
    trace: str = ""
    sessions: tuple[str, ...] = ()
    is_request: bool = False  # Whether another record may go on from it.
    has_reply: bool = False  # Whether it ends with a logged response.
    fault: str = ""  # Why the turns after these were left out.

    @property
    def messages(self) -> list[Message]:
        return [turn.message for turn in self.turns]

    @property
    def calls(self) -> list[Call]:
        return [call for turn in self.turns for call in calls_of(turn.message)]


def has_turns(record: Json) -> bool:
    return any(record.get(key) is not None for key in _TURN_KEYS)


def history_of(record: Json) -> list[Any]:
    """The turns of a record, as logged and without the model's response."""
    # The Responses API has an id under `conversation`.
    given = (key for key in _TURN_KEYS if key != "conversation" or isinstance(decoded(record.get(key)), list))
    if not (key := next((key for key in given if record.get(key) is not None), "")):
        keys = ", ".join(map(shown, record)) or "none"
        raise ValueError(f"it has no 'messages', and is in no layout that can be read (keys: {keys:.80})")
    turns = as_turns(record[key], "user") if key == "input" else decode(record[key], repr(key))
    if not isinstance(turns, list):
        raise ValueError(f"{key!r} is not a list")
    return list(map(decoded, turns))


def reply_of(record: Json) -> list[Any]:
    """The turns of the model's response, if that was logged too."""
    response = decoded(find(record, *_RESPONSES))
    if isinstance(response, list):
        items = [item if is_turn(item) or find(item, "type") else HIDDEN for item in response]
        return items if any(map(is_turn, response)) else []
    response = decoded(find(response, "body")) or response or record
    if isinstance(output := find(response, "output"), list):
        return reply_of({"response": output})
    if is_turn(message := find(response, "choices.0.message", "message")):
        return [message]
    if message := find(response, "output.message", "generations.0.0.message", "generations.0.message"):
        return [message]
    if parts := find(response, "candidates.0.content.parts"):
        return [{"role": "model", "parts": parts}]
    is_own = is_turn(response) and (response is not record or record.get("role") == "assistant")
    return [response] if is_own else []


def as_turns(value: Any, role: str) -> list[Any]:
    """A list of turns, from a list, from JSON text or from what the speaker `role` said."""
    turns = decoded(value)
    is_words = isinstance(value, str) and not (isinstance(turns, list) and any(map(is_turn, turns)))
    return [{"role": role, "content": value}] if is_words else turns


def unwrapped(record: Json) -> Json:
    """A proxy keeps the request under a key. Its fields are brought up beside the record's own."""
    if record.get("messages") or str(record.get("type")).isupper():  # Langfuse's layout unwraps its own.
        return record
    for key in _REQUESTS:
        request = decoded(record.get(key))
        # A user's words under `input` may be JSON too.
        if isinstance(request, dict) and (key != "input" or request is record[key] or has_turns(request)):
            own = {name: value for name, value in record.items() if name != key and value is not None}
            return unwrapped(own | request)
    return record


def read_run(record: Json, place: Place) -> Run:
    state = find(record, "outputs.messages", "output.messages")  # An agent's output repeats its input.
    history, reply = (state, []) if isinstance(state, list) else (history_of(record), reply_of(record))
    if history and reply and _says_the_same(history[-1], reply[0]):
        history = history[:-1]
    turns, fault = read_turns(history + reply)
    if fault and not any(turn.message["role"] == "assistant" for turn in turns):
        raise ValueError(fault)
    if not (turns := _without_end_mark(turns)):
        raise ValueError("it holds no message")
    turns = _policy(record, turns[0]) + turns
    logged = [find(record, key) for key in _TOOLS]
    tools = read_tools(next(filter(None, logged), logged[0]))
    if not fault and not any("tool_calls" in turn.message for turn in turns):
        _refuse_lost_calls([*history, *(reply or [record])], turns)
    if record.get("weight") == 0:
        turns = [dataclasses.replace(turn, masked=turn.message["role"] == "assistant") for turn in turns]
    success = success_of(record)
    is_open = record.get("model") or trace_of(record) or turns[-1].message["role"] != "assistant"
    return Run(
        place,
        turns,
        tools,
        domain=str(record.get("task_domain") or ""),
        task="" if record.get("task_id") is None else str(record["task_id"]),
        success=success,
        trace=trace_of(record),
        sessions=sessions_of(record),
        is_request=bool(reply or (is_open and success is None)),
        has_reply=bool(reply),
        fault=fault,
    )


def _refuse_lost_calls(logged: list[Json], turns: list[Turn]) -> None:
    """A conversation in which no call was read may show that there were some. Its replies would look made up."""
    nested = [inner for fields in logged for inner in fields.values() if isinstance(inner, dict)]
    for key, value in (field for fields in logged + nested for field in fields.items()):
        # In a request, `function_call` only chooses a tool.
        if _CALLS_KEY.fullmatch(key) and key != "function_call" and value and isinstance(value, list | dict):
            raise ValueError(f"its calls are under {key!r}, where they cannot be read")
    for turn, following in itertools.pairwise(turns):
        if turn.message == {"role": "assistant", "content": ""} and following.message["role"] == "assistant":
            raise ValueError(f"message {turn.position + 1}: it is empty, so its calls were not logged")


def _says_the_same(turn: Any, reply: Any) -> bool:
    """Some loggers save the history after the reply has been added to it."""
    same = all((find(turn, key) or None) == (find(reply, key) or None) for key in ("content", "tool_calls"))
    return same and find(turn, "role") == find(reply, "role") == "assistant"


def _policy(record: Json, first: Turn) -> list[Turn]:
    """The system prompt that stands beside the turns, unless they repeat it."""
    if not (policy := record.get("system") or record.get("instructions")):
        return []
    turns, fault = read_turns([{"role": "system", "content": policy}])
    if fault:
        raise ValueError(f"its system prompt: {fault.partition(': ')[2]}")
    return [turn for turn in turns if turn.message != first.message]


def trace_of(record: Json) -> str:
    return str(find(record, *_TRACE_KEYS) or "") or session_of(record)


def session_of(record: Json) -> str:
    """A trace may be a whole session or one exchange of it, so it counts only where no session is named."""
    trace = find(record, *_TRACE_KEYS)
    return next(iter(sessions_of(record)), "" if trace is None else str(trace))


def _without_end_mark(turns: list[Turn]) -> list[Turn]:
    """A simulated user ends the run with a mark that is meant for the harness."""
    if not turns or (last := turns[-1].message)["role"] != "user" or not _END_MARK.search(last["content"]):
        return turns
    words = _END_MARK.sub("", last["content"]).strip()
    return turns[:-1] + ([dataclasses.replace(turns[-1], message=last | {"content": words})] if words else [])
