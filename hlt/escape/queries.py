"""Requests that need exactly one call, and the public sets that hold them: BFCL, Seal-Tools and RoTBench."""

import contextlib
import dataclasses
import gzip
import itertools
import json
from collections.abc import Iterator
from typing import Any

from etils import epath

from hlt.chat.messages import Call, Function, Message, Tool, tool, user
from hlt.chat.normalise import normalise_tools
from hlt.runtime.files import Record
from hlt.suites import bfcl, sample

BFCL_CATEGORIES = ("multiple", "simple_python")
_SEAL_TOOLS = "tool.jsonl"
_ROTBENCH = "queries.jsonl.gz"
_MOST_ALTERNATIVES = 256


@dataclasses.dataclass(frozen=True)
class Query:
    id: str
    group: str  # queries of one group always share a split
    messages: list[Message]
    tools: list[Tool]
    gold: Call
    alternatives: dict[str, list[Any]] = dataclasses.field(default_factory=dict)  # more right values
    optional: tuple[str, ...] = ()  # the gold's arguments that may be left out
    split: str = ""
    right_tools: tuple[str, ...] = ()  # if any, each is a right selection, and the arguments are not known

    @property
    def functions(self) -> dict[str, Function]:
        """Each tool's name, description and parameters, by its name."""
        return {offered["function"]["name"]: offered["function"] for offered in self.tools}

    @property
    def gold_tool(self) -> Function:
        return self.functions[self.gold.name]


def from_bfcl() -> Iterator[Query]:
    """Grouped by gold tool, because BFCL asks for some tools several times in nearly the same words."""
    for question in bfcl.single_turn(BFCL_CATEGORIES):
        [(name, accepted)] = question.answers[0].items()
        values = {key: _given(options) for key, options in accepted.items()}
        yield Query(
            id=question.id,
            group=name,
            messages=question.messages,
            tools=question.tools,
            gold=Call(name, {key: values[key][0] for key in values if accepted[key][:1] not in ([], [""])}),
            alternatives=values,
            optional=tuple(key for key, options in accepted.items() if "" in options),
        )


def is_seal_tools(source: str) -> bool:
    path = epath.Path(source)
    first = epath.Path(path / _SEAL_TOOLS if path.is_dir() else path)
    if not first.exists():
        return False
    with first.open("rb") as file:
        head = file.readline(1 << 16)
    return b'"api_name":' in head if path.is_dir() else b'"calling":' in head and b'"query":' in head


def from_seal_tools(source: str, tools: str = "") -> Iterator[Query]:
    """`source` is a file of queries, or a folder of them. The tools are in `tools`, or beside the queries."""
    path = epath.Path(source)
    catalogue = tools or str((path if path.is_dir() else path.parent) / _SEAL_TOOLS)
    offered = dict(sample.read_rows(catalogue, "data.tools", _seal_tool))
    for file in sorted(path.glob("*.jsonl")) if path.is_dir() else [path]:
        yield from filter(
            None, sample.read_rows(str(file), "data.source", lambda row: _seal_query(row, offered))
        )


def rotbench_file(source: str) -> epath.Path | None:
    """`source` itself or the file in it, if that holds RoTBench's queries."""
    path = epath.Path(source)
    path = path / _ROTBENCH if path.is_dir() else path
    if not (path.name.endswith((".jsonl", ".jsonl.gz")) and path.exists()):
        return None
    with path.open("rb") as file, contextlib.suppress(OSError, EOFError):
        head = (gzip.open(file) if path.suffix == ".gz" else file).readline(1 << 20)  # noqa: SIM115
        return path if b'"right_tools":' in head and b'"level":' in head else None
    return None


def from_rotbench(path: epath.Path) -> Iterator[tuple[str, Query]]:
    """Each row's level of noise, and its query. The rows of one request are a group."""
    rows = sample.read_rows(str(path), "data.source", _rotbench_query)
    for number, (level, query) in enumerate(rows):
        yield level, dataclasses.replace(query, id=f"{query.group}-{number}")


def _rotbench_query(row: Record) -> tuple[str, Query]:
    name, right, tools = str(row["query"]), tuple(row["right_tools"]), normalise_tools(row["tools"])
    if not right:
        raise ValueError("it has no right tool")
    return row["level"], Query(
        name, name, [user(row["request"])], tools, Call(right[0], {}), right_tools=right
    )


def _given(options: list[Any]) -> list[Any]:
    """Every value that a BFCL list of options accepts, with the options inside objects multiplied out."""
    return [value for option in options if option != "" for value in _spelled_out(option)]


def _spelled_out(option: Any) -> list[Any]:
    if isinstance(option, list):
        ways = map(list, itertools.product(*map(_spelled_out, option)))
        return list(itertools.islice(ways, _MOST_ALTERNATIVES))
    if not isinstance(option, dict):
        return [option]
    members = []
    for key, options in option.items():
        options = options if isinstance(options, list) else [options]
        members.append([[(key, value)] for value in _given(options)] + [[]] * ("" in options))
    objects = (dict(itertools.chain(*parts)) for parts in itertools.product(*members))
    return list(itertools.islice(objects, _MOST_ALTERNATIVES))


def _seal_tool(row: Record) -> tuple[str, Tool]:
    schema = {"type": "object", "properties": row["parameters"], "required": row["required"]}
    return row["api_name"], normalise_tools([tool(row["api_name"], row["api_description"], schema)])[0]


def _seal_query(row: Record, offered: dict[str, Tool]) -> Query | None:
    if len(row.get("calling", ())) != 1:
        return None
    [call] = row["calling"]
    needed, arguments = offered[call["api"]], dict(call["parameters"])
    for key, schema in needed["function"]["parameters"]["properties"].items():
        # Seal-Tools writes many numbers as strings, against its own schemas.
        if schema.get("type") in ("integer", "number") and isinstance(arguments.get(key), str):
            with contextlib.suppress(ValueError):
                arguments[key] = json.loads(arguments[key])
    return Query(str(row["id"]), call["api"], [user(row["query"])], [needed], Call(call["api"], arguments))
