"""One module for each way in which programs save a conversation. Every module in this folder is used.

A layout respells what it knows in OpenAI's chat format. It defines any of the functions below. Each returns None
for a value that is not its own, and raises ValueError for a broken one. Logs nest, so a Langfuse record may hold a
Gemini request. Parts and tools may stay in any spelling that `hlt.logs.providers` knows.

    read_record(record, log) -> list[Json]   plainer records, which the other layouts are then asked about
    read_turn(turn) -> Json | list[Json]     the turn with `role`, `content` and `tool_calls`, several, or `HIDDEN`
    claim_line(line) -> str                  its own name, for a line that shows the file to be its event log.
                                             Its lines then are one record, `{"lines_of": name, "lines": [...]}`

The plainest record has `messages`, and may have `system`, `tools`, `response`, `task_id`, `success`, `session_id` and
`trace_id`. One that holds only a part of its conversation names that under `piece_of`, and may have a `time` to be
sorted by. When the log ends, the pieces' `messages` are joined, and for any other field the last piece decides.
A turn may have `logged_at`, the index under which findings name it, and `offered_tools`, those of its own request.
"""

import contextlib
import dataclasses
import functools
import importlib
import json
import pkgutil
import re
from collections.abc import Iterable, Iterator
from typing import Any

from etils import epath

from hlt.logs.shelf import Shelf

Json = dict[str, Any]  # An object as it was logged, which may hold anything.

HOLDS_TURNS = {"messages", "conversations", "traj", "chat", "contents", "prompt", "input", "request"}
_TURN_TYPES = ("human", "ai", "system", "tool", "function_call", "function_call_output", "reasoning")
_SESSIONS = ("conversation", "conv", "dialogue", "dialog", "thread", "chat", "session")
_SESSION_KEY = re.compile(rf"(?:.*[_.-](?=.*id$))?({'|'.join(_SESSIONS)})[_.-]?(?:id|uuid|key)?")
_session_key = functools.lru_cache(maxsize=1024)(_SESSION_KEY.fullmatch)
_HOLDS_IDS = ("metadata", "meta", "headers", "context", "attributes", "requestMetadata")


@dataclasses.dataclass(frozen=True)
class Log:
    """The file that is being read."""

    path: epath.Path
    shelf: Shelf  # For what one record must leave for a later one, under a tuple as its key.
    around: Json | None = None  # The object that lists the record, if one does.


HIDDEN: Json = {"role": "hidden"}  # A turn that is left out. Later turns keep their index.


@functools.cache
def defined(name: str) -> tuple[Any, ...]:
    """What each layout defines under `name`, in the order of the modules' names."""
    modules = [importlib.import_module(f"{__name__}.{info.name}") for info in pkgutil.iter_modules(__path__)]
    return tuple(getattr(module, name) for module in modules if hasattr(module, name))


def ask(name: str, value: Any) -> Any:
    """The answer of the first layout whose function `name` knows the value, or None."""
    answers = (function(value) for function in defined(name) if isinstance(value, dict))
    return next((answer for answer in answers if answer is not None), None)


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


def decoded(value: Any) -> Any:
    """The object or array that JSON text spells. Anything else stays as it is."""
    if isinstance(value, str) and value.lstrip().startswith(("{", "[")):
        with contextlib.suppress(ValueError):
            return json.loads(value)
    return value


def fields_of(record: Json, holders: Iterable[str]) -> Iterator[tuple[str, Any]]:
    """A record's own fields, and those of the objects under some of its keys."""
    for fields in (record, *map(record.get, holders)):
        yield from fields.items() if isinstance(fields, dict) else ()


def sessions_of(record: Json) -> tuple[str, ...]:
    """The ids of the sessions that a record names, in any spelling, the narrowest first."""
    found: dict[str, str] = {}
    for key, value in fields_of(record, _HOLDS_IDS):
        if named := _session_key(key.lower()):
            value = value.get("id") if isinstance(value, dict) else value
            # Under a bare `chat` or `conversation` there may be the whole text.
            if type(value) in (str, int) and 0 < len(str(value)) <= 200:
                found.setdefault(named[1], str(value))
    return tuple(found[kind] for kind in _SESSIONS if kind in found)


def needed(value: Json, key: str) -> Any:
    if key not in value:
        raise ValueError(f"it has no {key!r}")
    return value[key]


def is_turn(value: Any) -> bool:
    """Tells one turn, in any layout, from a record that holds many."""
    if not isinstance(value, dict):
        return False
    if value.keys() & HOLDS_TURNS:
        return value.get("type") == "custom_tool_call"  # Its `input` is an argument.
    if "call_id" in value and "type" in value:
        return True
    return bool(value.keys() & {"role", "from", "parts", "lc"}) or value.get("type") in _TURN_TYPES
