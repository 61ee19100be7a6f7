"""Requests that need exactly one call, and the public sets that hold them: BFCL and Seal-Tools."""

import contextlib
import dataclasses
import itertools
import json
from collections.abc import Iterator
from typing import Any

from etils import epath

from hlt.chat.messages import Call, Function, Message, Tool, tool, user
from hlt.chat.normalise import normalise_tools
from hlt.errors import UserError
from hlt.runtime import files
from hlt.suites import bfcl

BFCL_CATEGORIES = ("multiple", "simple_python")
_SEAL_TOOLS = "tool.jsonl"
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

    @property
    def gold_tool(self) -> Function:
        """The name, description and parameters of the tool that the query needs."""
        return next(t["function"] for t in self.tools if t["function"]["name"] == self.gold.name)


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
    folder = path if path.is_dir() else path.parent
    catalogue = epath.Path(tools) if tools else folder / _SEAL_TOOLS
    if not catalogue.exists():
        raise UserError(f"Seal-Tools queries need its tools, but {catalogue} does not exist. Set data.tools.")
    with _seal_layout(catalogue):
        offered = {record["api_name"]: _seal_tool(record) for record in files.read_records(catalogue)}
    for file in sorted(path.glob("*.jsonl")) if path.is_dir() else [path]:
        with _seal_layout(file):
            for record in files.read_records(file):
                if len(record.get("calling", ())) == 1:
                    [call] = record["calling"]
                    needed = offered[call["api"]]
                    gold = Call(call["api"], _typed(call["parameters"], needed))
                    yield Query(str(record["id"]), gold.name, [user(record["query"])], [needed], gold)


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


@contextlib.contextmanager
def _seal_layout(path: epath.Path) -> Iterator[None]:
    try:
        yield
    except (KeyError, TypeError, AttributeError, ValueError) as error:
        raise UserError(
            f"{path} is not in Seal-Tools' layout ({error!r}). Use the published files."
        ) from None


def _seal_tool(record: dict[str, Any]) -> Tool:
    schema = {"type": "object", "properties": record["parameters"], "required": record["required"]}
    return normalise_tools([tool(record["api_name"], record["api_description"], schema)])[0]


def _typed(arguments: dict[str, Any], needed: Tool) -> dict[str, Any]:
    """Seal-Tools writes many numbers as strings, against its own schemas."""
    properties = needed["function"]["parameters"]["properties"]
    typed = dict(arguments)
    for key, value in arguments.items():
        if isinstance(value, str) and properties.get(key, {}).get("type") in ("integer", "number"):
            with contextlib.suppress(ValueError):
                typed[key] = json.loads(value)
    return typed
