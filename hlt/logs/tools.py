"""Tool schemas: from a record, from a file of their own, or inferred from the calls."""

import dataclasses
import functools
import json
from collections import defaultdict
from collections.abc import Collection, Iterable
from typing import Any

import genson
from etils import epath

from hlt.chat import json_schema
from hlt.chat.messages import Call, Schema, Tool, tool
from hlt.chat.normalise import decode, normalise_tools
from hlt.errors import UserError
from hlt.logs.canonical import canonical_tool
from hlt.logs.layouts import ask, find
from hlt.logs.records import check_depth, read_records

MOST_INFERRED = 64  # More tools than this are not one agent's.

_MOST_PROPERTIES = 100  # An object with more is a map, whose keys are data.
_LISTS = ("tools", "functions", "result.tools", "toolConfig.tools")
_BESIDE_A_LIST = {"tools", "functions", "result", "toolConfig", "jsonrpc", "id", "nextCursor", "_meta"}
_NAMED_SCHEMAS = ("properties", "patternProperties", "$defs", "definitions")
_VALUES = ("default", "const", "enum", "examples")


@dataclasses.dataclass(frozen=True)
class Toolset:
    tools: list[Tool]
    read_only: dict[str, bool] = dataclasses.field(default_factory=dict)  # MCP's `readOnlyHint`, by tool.

    @property
    def names(self) -> set[str]:
        return {entry["function"]["name"] for entry in self.tools}

    def with_those_of(self, other: "Toolset", wanted: Collection[str]) -> "Toolset":
        """Adds the tools of `other` that are wanted and not yet here."""
        lacking = set(wanted) - self.names
        added = [entry for entry in other.tools if entry["function"]["name"] in lacking]
        return Toolset(self.tools + added, other.read_only | self.read_only)


def read_tools(logged: Any) -> Toolset | None:
    """A record's tools, as a list or as JSON text. ValueError names the tool at fault."""
    return None if logged is None else _parse(logged if isinstance(logged, str) else json.dumps(logged))


def read_tools_file(path: epath.Path) -> Toolset:
    """Schemas as an array, one a line, under "tools", or as an MCP server lists them."""
    found = Toolset([])
    for record in read_records(path):
        try:
            if record.fault:
                raise ValueError(record.fault.partition("; ")[0])
            listed = find(record.value, *_LISTS)
            more = _parse(json.dumps([record.value] if listed is None else listed))
            found = Toolset(found.tools + more.tools, found.read_only | more.read_only)
            _check_names(found.tools)
        except ValueError as error:
            cause = str(error).removeprefix("tool 1: ")
            raise UserError(f"{path}, {record.where}, is not a tool schema: {cause}. Mend it.") from None
    if not found.tools:
        raise UserError(f"{path} holds no tool schema. Give a JSON array of them, or leave data.tools empty.")
    return found


def looks_like_tools(value: Any) -> bool:
    """Whether a record that holds no conversation is a tool's schema, or a list of them."""
    if find(value, *_LISTS) is not None:
        return value.keys() <= _BESIDE_A_LIST
    schema = find(value, "parameters", "input_schema", "inputSchema") if find(value, "name") else None
    return find([value, schema], "0.function.name", "0.toolSpec", "0.functionDeclarations", "1") is not None


class _Object(genson.schema.strategies.Object):
    """An object's schema, which always lists its properties and stops growing at a limit."""

    def add_object(self, value: dict[str, Any]) -> None:
        new = [key for key in value if key not in self._properties]
        surplus = set(new[_MOST_PROPERTIES - len(self._properties) :])
        super().add_object({key: inner for key, inner in value.items() if key not in surplus})

    def to_schema(self) -> Schema:
        schema = super().to_schema()
        # Arrow gives each call the arguments of all the others, as nulls.
        used = {
            key: inner for key, inner in schema.get("properties", {}).items() if inner != {"type": "null"}
        }
        return schema | {"properties": used, "required": [k for k in schema.get("required", ()) if k in used]}


class _Builder(genson.SchemaBuilder):
    EXTRA_STRATEGIES = (_Object,)


class Inference:
    """Schemas that fit every call seen. An argument is required if no call leaves it out."""

    def __init__(self) -> None:
        self.builders: dict[str, _Builder] = defaultdict(lambda: _Builder(schema_uri=None))

    def add(self, calls: Iterable[Call]) -> None:
        for call in calls:
            self.builders[call.name].add_object(call.arguments)

    def tools(self) -> list[Tool]:
        return [
            canonical_tool(tool(name, "", self.builders[name].to_schema())) for name in sorted(self.builders)
        ]


@functools.lru_cache(maxsize=128)  # Most records of a log repeat the same tools.
def _parse(text: str) -> Toolset:
    logged = decode(text.strip() or "[]", "its list of tools")
    check_depth(logged)
    if not isinstance(logged, list):
        return Toolset(normalise_tools(logged))
    entries: list[Any] = []
    for entry in logged:
        entry = _without_nulls(decode(entry, "a tool's schema"))
        known = ask("read_tool", entry)
        entries += [entry] if known is None else known
    tools = [canonical_tool(entry) for entry in normalise_tools(entries)]
    _check_names(tools)
    hints = [
        find(entry, "annotations.readOnlyHint", "function.annotations.readOnlyHint") for entry in entries
    ]
    names = [entry["function"]["name"] for entry in tools]
    return Toolset(
        tools, {name: hint for name, hint in zip(names, hints, strict=True) if isinstance(hint, bool)}
    )


def _without_nulls(node: Any, keys_are_names: bool = False) -> Any:
    """Arrow and the SDKs write null for every key that is not set. Only a default can really be null."""
    if isinstance(node, list):
        return [_without_nulls(inner) for inner in node]
    if not isinstance(node, dict):
        return node
    if keys_are_names:
        return {name: _without_nulls(inner) for name, inner in node.items() if inner is not None}
    kept = {
        key: inner if key in _VALUES else _without_nulls(inner, key in _NAMED_SCHEMAS)
        for key, inner in node.items()
        if inner is not None
    }
    is_null = (
        "default" in node and "default" not in kept and json_schema.allows_null(json_schema.resolve(kept))
    )
    return kept | {"default": None} if is_null else kept


def _check_names(tools: list[Tool]) -> None:
    by_name: dict[str, Tool] = {}
    for entry in tools:
        if by_name.setdefault(entry["function"]["name"], entry) != entry:
            raise ValueError(f"two different tools are named {entry['function']['name']!r:.60}")
