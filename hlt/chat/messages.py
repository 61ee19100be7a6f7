"""Messages and tools in OpenAI's chat format, in the one normal form that the rest of the code reads.

They are plain dicts, so they go to a chat template, an endpoint or a file as they are.
"""

import dataclasses
import json
from collections.abc import Sequence
from typing import Any, Literal, NotRequired, TypedDict

Schema = dict[str, Any]  # a JSON Schema
Arguments = dict[str, Any]  # a call's decoded arguments, by name

PORTABLE_ID = "call{:05}"  # nine letters and digits, which is the one form of call id that Mistral takes


class FunctionCall(TypedDict):
    name: str
    arguments: str  # JSON text, as on the wire


class ToolCall(TypedDict):
    id: str
    type: Literal["function"]
    function: FunctionCall


class Message(TypedDict):
    """One turn. Results follow their calls, in the calls' order."""

    role: str  # "system", "user", "assistant" or "tool"
    content: str
    tool_calls: NotRequired[list[ToolCall]]  # only in an assistant turn
    reasoning_content: NotRequired[str]  # only in an assistant turn
    tool_call_id: NotRequired[str]  # in every tool turn


class Function(TypedDict):
    name: str
    description: str
    parameters: Schema


class Tool(TypedDict):
    type: Literal["function"]
    function: Function


@dataclasses.dataclass(frozen=True)
class Call:
    name: str
    arguments: Arguments


@dataclasses.dataclass(frozen=True)
class Source:
    """Where a message is in a log."""

    file: str
    line: int  # Counts the file's records from 1.
    message: int  # Indexes the turns as the record lists them, from 0.


@dataclasses.dataclass(frozen=True)
class Conversation:
    """One logged or generated conversation, in normal form."""

    id: str
    group: str  # the task; conversations of one group always share a split
    messages: list[Message]
    tools: list[Tool]
    success: bool | None = None  # the run's own verdict, where the log has one
    split: str | None = None  # set by a source that fixes its own splits
    file: str = ""  # Empty if the conversation was generated.
    line: int = 0
    positions: tuple[int, ...] = ()  # For each message, the index of the logged turn that it came from.
    # What a log says about its messages and tools stays beside them, where no prompt can show it.
    failed: frozenset[int] = frozenset()  # Indices in `messages` of the results that are marked as failures.
    read_only: dict[str, bool] = dataclasses.field(default_factory=dict)  # MCP's `readOnlyHint`, by tool.
    masked: frozenset[int] = frozenset()  # Indices of the turns that are marked as not to be trained on.
    # By index, the tools that an assistant turn's request offered, where those are not just `tools`.
    offered: dict[int, list[Tool]] = dataclasses.field(default_factory=dict)

    def tools_at(self, index: int) -> list[Tool]:
        """The tools that the model had when it wrote `messages[index]`."""
        return self.offered.get(index, self.tools)

    def source_of(self, index: int) -> Source | None:
        """Where `messages[index]` is in the log, or None if there is no log."""
        return Source(self.file, self.line, self.positions[index]) if self.file else None


def system(text: str) -> Message:
    return {"role": "system", "content": text}


def user(text: str) -> Message:
    return {"role": "user", "content": text}


def assistant(text: str = "", calls: Sequence[Call] = (), reasoning: str = "") -> Message:
    """An assistant turn. Its calls get their ids from `number_calls`."""
    message: Message = {"role": "assistant", "content": text}
    if calls:
        message["tool_calls"] = [
            {"id": "", "type": "function", "function": {"name": c.name, "arguments": to_json(c.arguments)}}
            for c in calls
        ]
    if reasoning:
        message["reasoning_content"] = reasoning
    return message


def result(value: Any) -> Message:
    """A tool's result: text as it is, anything else as JSON."""
    return {
        "role": "tool",
        "tool_call_id": "",
        "content": value if isinstance(value, str) else to_json(value),
    }


def tool(name: str, description: str, parameters: Schema) -> Tool:
    return {
        "type": "function",
        "function": {"name": name, "description": description, "parameters": parameters},
    }


def calls_of(message: Message) -> list[Call]:
    functions = [call["function"] for call in message.get("tool_calls", ())]
    return [Call(function["name"], json.loads(function["arguments"])) for function in functions]


def without_reasoning(message: Message) -> Message:
    bare = message.copy()
    bare.pop("reasoning_content", None)
    return bare


def with_object_arguments(message: Message) -> dict[str, Any]:
    """The message as chat templates and TRL take it, with each call's arguments as an object."""
    calls = zip(message.get("tool_calls", ()), calls_of(message), strict=True)
    decoded = [{**call, "function": vars(function)} for call, function in calls]
    return {**message, "tool_calls": decoded} if decoded else {**message}


def number_calls(messages: Sequence[Message], form: str = "call_{}") -> list[Message]:
    """Gives calls and their results ids by position, so that no id tells where a turn came from."""
    numbered, waiting, count = [], [], 0
    for message in messages:
        if calls := message.get("tool_calls"):
            waiting = [form.format(count + i) for i in range(len(calls))]
            count += len(calls)
            message = message | {"tool_calls": [c | {"id": i} for c, i in zip(calls, waiting, strict=True)]}
        elif message["role"] == "tool" and waiting:
            message = message | {"tool_call_id": waiting.pop(0)}
        numbered.append(message)
    return numbered


def to_json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False)
