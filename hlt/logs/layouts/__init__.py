"""One module for each way in which programs save a conversation. Every module in this folder is used.

A layout respells what it knows in OpenAI's chat format. It defines any of the functions below. Each returns None
for a value that is not its own, and raises ValueError for a broken one. They are separate because logs nest: a
Langfuse record may hold a Gemini request.

    read_record(record, log) -> list[Json]   plainer records, which the other layouts are then asked about
    read_reply(response) -> list             the turns in a model's response
    read_turn(turn) -> Json                  the turn with `role`, `content` and `tool_calls`, or `HIDDEN`
    read_part(part) -> Part                  one entry of a turn's content
    read_tool(entry) -> list[Json]           the functions in one entry of a list of tools
    LISTED_UNDER                             the keys under which one big object may list the records

The plainest record has `messages`, and may have `system`, `tools`, `response`, `task_id`, `success` and `trace_id`.
"""

import dataclasses
import functools
import importlib
import pkgutil
import sqlite3
from typing import Any

from etils import epath

Json = dict[str, Any]  # An object as it was logged, which may hold anything.

HOLDS_TURNS = {"messages", "conversations", "traj", "chat", "contents", "prompt", "input", "request"}
_TURN_TYPES = ("human", "ai", "system", "tool", "function_call", "function_call_output", "reasoning")


@dataclasses.dataclass(frozen=True, eq=False)
class Log:
    """The file that is being read."""

    path: epath.Path
    scratch: sqlite3.Connection  # A temporary database, for what one record must leave for a later one.


@dataclasses.dataclass(frozen=True)
class CallPart:
    id: Any
    name: Any
    arguments: Any


@dataclasses.dataclass(frozen=True)
class ResultPart:
    id: Any
    name: Any
    content: Any
    failed: bool = False


@dataclasses.dataclass(frozen=True)
class Thought:
    text: str


Part = str | CallPart | ResultPart | Thought

HIDDEN: Json = {
    "role": "hidden"
}  # A turn that is left out. It holds its place, so later turns keep their index.
NOTHING = Thought("")  # A part that is left out.


@functools.cache
def defined(name: str) -> tuple[Any, ...]:
    """What each layout defines under `name`, in the order of the modules' names."""
    modules = [importlib.import_module(f"{__name__}.{info.name}") for info in pkgutil.iter_modules(__path__)]
    return tuple(getattr(module, name) for module in modules if hasattr(module, name))


def ask(name: str, value: Any) -> Any:
    """The answer of the first layout whose function `name` knows the value, or None."""
    for function in defined(name) if isinstance(value, dict) else ():
        if (answer := function(value)) is not None:
            return answer
    return None


def find(value: Any, *paths: str) -> Any:
    """The first value that is not null at one of the dotted paths, in which a number indexes a list."""
    for path in paths:
        found = value
        for step in path.split("."):
            if isinstance(found, list) and step.isdigit():
                found = found[int(step)] if int(step) < len(found) else None
            else:
                found = found.get(step) if isinstance(found, dict) else None
        if found is not None:
            return found
    return None


def needed(value: Json, key: str) -> Any:
    if key not in value:
        raise ValueError(f"it has no {key!r}")
    return value[key]


def is_turn(value: Any) -> bool:
    """Tells one turn, in any layout, from a record that holds many."""
    if not isinstance(value, dict) or value.keys() & HOLDS_TURNS:
        return False
    return bool(value.keys() & {"role", "from", "parts", "lc"}) or value.get("type") in _TURN_TYPES
