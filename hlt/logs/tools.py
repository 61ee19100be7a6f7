"""Tool schemas: from a record, from a file of their own, or inferred from the calls."""

import dataclasses
import functools
import json
from collections import defaultdict
from typing import Any

import genson
from etils import epath

from hlt import console
from hlt.chat import json_schema
from hlt.chat.messages import Call, Schema, Tool, tool
from hlt.chat.normalise import decode, normalise_tools
from hlt.errors import UserError
from hlt.logs.canonical import canonical_tool
from hlt.logs.layouts import find
from hlt.logs.providers import read_tool
from hlt.logs.records import Place, check_depth, read_records

_MOST_INFERRED = 64  # More tools than this are not one agent's.
_MOST_PROPERTIES = 100  # An object with more is a map, whose keys are data.
_LISTS = ("tools", "functions", "result.tools", "toolConfig.tools")
_NAMED_SCHEMAS = ("properties", "patternProperties", "$defs", "definitions")
_VALUES = ("default", "const", "enum", "examples")


@dataclasses.dataclass(frozen=True)
class Toolset:
    tools: list[Tool]
    read_only: dict[str, bool] = dataclasses.field(default_factory=dict)  # MCP's `readOnlyHint`, by tool.

    @property
    def names(self) -> set[str]:
        return {entry["function"]["name"] for entry in self.tools}


def joined(offered: list[Toolset | None], calls: list[Call]) -> Toolset | None:
    """The first of a conversation's lists of tools, and the tools that it calls and only the others have."""
    if not (known := [toolset for toolset in offered if toolset and toolset.tools]):
        return None if calls else offered[0]  # An empty list is believed only if no call belies it.
    tools, called = known[0], {call.name for call in calls}
    for other in known[1:]:
        if lacking := called - tools.names:
            added = [entry for entry in other.tools if entry["function"]["name"] in lacking]
            tools = Toolset(tools.tools + added, other.read_only | tools.read_only)
    return tools


def read_tools(logged: Any) -> Toolset | None:
    """A record's tools, as a list or as JSON text. ValueError names the tool at fault."""
    return None if logged is None else _parse(logged if isinstance(logged, str) else json.dumps(logged))


def _read_file(path: epath.Path) -> Toolset:
    """Schemas as an array, one a line, under "tools", or as an MCP server lists them."""
    found = Toolset([])
    for record in read_records(path):
        try:
            if record.fault:
                raise ValueError(record.fault.partition("; ")[0])
            listed = find(record.value, *_LISTS)
            more = _parse(json.dumps([record.value] if listed is None else listed))
            found = Toolset(_distinct(found.tools + more.tools), found.read_only | more.read_only)
        except ValueError as error:
            cause = str(error).removeprefix("tool 1: ")
            raise UserError(f"{path}, {record.where}, is not a tool schema: {cause}. Mend it.") from None
    if not found.tools:
        raise UserError(f"{path} holds no tool schema. Give a JSON array of them, or leave data.tools empty.")
    return found


class _Object(genson.schema.strategies.Object):
    """An object's schema, which always lists its properties and stops growing at a limit."""

    def add_object(self, value: dict[str, Any]) -> None:
        new = [key for key in value if key not in self._properties]
        surplus = set(new[_MOST_PROPERTIES - len(self._properties) :])
        super().add_object({key: inner for key, inner in value.items() if key not in surplus})

    def to_schema(self) -> Schema:
        schema = super().to_schema()
        # Arrow gives each call the arguments of all the others, as nulls.
        used = {key: each for key, each in schema.get("properties", {}).items() if each != {"type": "null"}}
        return schema | {"properties": used, "required": [k for k in schema.get("required", ()) if k in used]}


class _Builder(genson.SchemaBuilder):
    EXTRA_STRATEGIES = (_Object,)


class Supply:
    """Tools for the records that hold none: those of a file, or schemas that fit every call of the log."""

    def __init__(self, path: epath.Path | None) -> None:
        self._path, self._given = path, _read_file(path) if path else None
        self._builders: dict[str, dict[str, _Builder]] = defaultdict(dict)  # By domain and tool.
        self._announced = self._warned = False

    def learn(self, domain: str, calls: list[Call]) -> None:
        if not self._given and len(self._builders[domain]) <= _MOST_INFERRED:
            _add_calls(self._builders[domain], calls)

    def tools_for(self, domain: str, calls: list[Call], place: Place) -> Toolset:
        if not self._given:
            # The whole log's tools come first, because a conversation's own calls give its gold away.
            return self._inferred.get(domain) or _built(_add_calls({}, calls))
        if not self._announced:
            self._announced = True
            console.log(f"Using the {len(self._given.tools)} tool schemas of {self._path}.")
        if not self._warned and (lacking := {call.name for call in calls} - self._given.names):
            self._warned = True
            console.warn(f"{place} calls {min(lacking)!r:.60}, which {self._path} lacks.")
        return self._given

    @functools.cached_property
    def _inferred(self) -> dict[str, Toolset]:
        pooled = {key: _built(pool) for key, pool in self._builders.items() if len(pool) <= _MOST_INFERRED}
        if len(pooled) < len(self._builders):
            how = f"Over {_MOST_INFERRED} are called, so each gets those inferred from its own calls"
        else:
            how = f"{sum(len(pool.tools) for pool in pooled.values())} were inferred, without descriptions"
        console.warn(f"The log has records with no tool schemas. {how}. Give the real ones in data.tools.")
        return pooled


def _add_calls(builders: dict[str, _Builder], calls: list[Call]) -> dict[str, _Builder]:
    for call in calls:
        if call.name not in builders:
            builders[call.name] = _Builder(schema_uri=None)
        builders[call.name].add_object(call.arguments)
    return builders


def _built(builders: dict[str, _Builder]) -> Toolset:
    """An argument is required if no call leaves it out."""
    return Toolset([canonical_tool(tool(name, "", builders[name].to_schema())) for name in sorted(builders)])


@functools.lru_cache(maxsize=128)  # Most records of a log repeat the same tools.
def _parse(text: str) -> Toolset:
    logged = decode(text.strip() or "[]", "its list of tools")
    check_depth(logged)
    if not isinstance(logged, list):
        return Toolset(normalise_tools(logged))
    entries = [each for one in logged for each in read_tool(_without_nulls(decode(one, "a tool's schema")))]
    tools = [canonical_tool(entry) for entry in normalise_tools(entries)]
    hints = (find(e, "annotations.readOnlyHint", "function.annotations.readOnlyHint") for e in entries)
    names = [entry["function"]["name"] for entry in tools]
    read_only = {name: hint for name, hint in zip(names, hints, strict=True) if isinstance(hint, bool)}
    return Toolset(_distinct(tools), read_only)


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
    is_null = node.get("default", "") is None and json_schema.allows_null(json_schema.resolve(kept))
    return kept | {"default": None} if is_null else kept


def _distinct(tools: list[Tool]) -> list[Tool]:
    by_name: dict[str, Tool] = {}
    for entry in tools:
        if by_name.setdefault(entry["function"]["name"], entry) != entry:
            raise ValueError(f"two different tools are named {entry['function']['name']!r:.60}")
    return list(by_name.values())
