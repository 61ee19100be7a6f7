"""What a file in `formats/` says about its call syntax, and the parts that several syntaxes share."""

import dataclasses
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from hlt.chat import json_schema
from hlt.chat.literals import Located, members, read_json, read_literal, skip
from hlt.chat.messages import Call, Schema

Schemas = Mapping[str, Schema]  # the parameters of each tool on offer, by its name
Parsed = tuple[list[Call], int]  # some calls, and where their text ends

_DEFINITION = re.compile(r"""\{(?=\s*["'](?:name|description|parameters|strict)["']\s*:)""")


@dataclasses.dataclass(frozen=True)
class Delimiters:
    """Where a call's name and its arguments lie, for a guard that follows a reply byte by byte.

    The defaults are those of a JSON object. White space is left out of each.
    """

    before_name: str = '"name":"'  # if empty, the name is the word before `after_name`
    after_name: str = '"'  # one character
    after_call: str = ""  # if empty, the call ends when its brackets are all closed
    brackets: str = "{}"
    open_brackets: int = 1  # how many are open after the name
    quotes: str = '"'  # brackets between these do not count
    early_arguments: str = '"arguments":{'  # opens arguments that come before the name; empty if none can


def object_definitions(prompt: str) -> Iterator[dict[str, Located]]:
    """The name, description and parameters of each tool that a prompt lists as a JSON or Python object."""
    for match in _DEFINITION.finditer(prompt):
        yield {
            key: Located(value, start + 1, stop - 1)
            if isinstance(value, str)
            else Located(value, start, stop)
            for key, (value, start, stop) in members(prompt, match.end()).items()
        }


@dataclasses.dataclass(frozen=True)
class Syntax:
    """One way to write calls as text."""

    start: re.Pattern[str]  # matches where calls may begin
    # Reads from a match of `start`. It gives no calls for text that only looks like one, and raises ValueError
    # for a broken call.
    read: Callable[[re.Match[str], Schemas], Parsed]
    # Some templates ask for a syntax but leave writing the calls to the client. One that holds `marker` is taken
    # to ask for this one, and `write` writes its calls.
    marker: str = ""
    write: Callable[[Sequence[Call]], str] | None = None
    delimiters: Delimiters = Delimiters()
    definitions: Callable[[str], Iterator[dict[str, Located]]] = object_definitions


def read_call(value: Any) -> Call:
    """The call that a decoded JSON object stands for. Raises ValueError if it is none."""
    if not isinstance(value, dict) or not isinstance(value.get("name"), str) or not value["name"]:
        raise ValueError("a call needs a name")
    if value.keys() - {"name", "type", "id"} and not value.keys() & {"arguments", "parameters"}:
        raise ValueError("a call's arguments belong under 'arguments'")
    arguments = value.get("arguments", value.get("parameters"))
    if isinstance(arguments, str):
        arguments = _whole(read_json, arguments) if arguments.strip() else None
    if not isinstance(arguments, dict | None):
        raise ValueError("a call's arguments must be an object")
    return Call(value["name"], arguments or {})


def read_json_calls(match: re.Match[str], schemas: Schemas) -> Parsed:
    """Reads the JSON call, or list of calls, that follows a marker."""
    value, end = read_json(match.string, match.end())
    return [read_call(each) for each in (value if value and isinstance(value, list) else [value])], end


def read_json_arguments(match: re.Match[str], schemas: Schemas) -> Parsed:
    """Reads the JSON arguments that follow a match whose last group is the tool's name."""
    arguments, end = read_json(match.string, match.end())
    return [read_call({"name": match[match.lastindex or 0], "arguments": arguments})], end


def closed_by(tag: str, text: str, at: int) -> int:
    """The end of the closing tag that must follow `at`. A model may stop just short of its last one."""
    at = skip(text, at)
    if at < len(text) and not text.startswith(tag, at):
        raise ValueError(f"{tag} is missing")
    return min(at + len(tag), len(text))


def typed(text: str, parameters: Schema, name: str) -> Any:
    """The value of an argument that is written without quotes, where only its schema tells "7" from 7."""
    schema = json_schema.member(json_schema.resolve(parameters), name)
    stated = schema.get("type", [])
    types = {stated} if isinstance(stated, str) else set(stated)
    if any(isinstance(option, str) for option in schema.get("enum", ())):
        types.add("string")
    try:
        value = _whole(read_literal, text)
    except (ValueError, RecursionError):
        return text
    is_text = "string" in types and not (value is None and "null" in types)
    return text if is_text or isinstance(value, str) else value


def _whole(read: Callable[[str, int], tuple[Any, int]], text: str) -> Any:
    value, end = read(text, 0)
    if text[end:].strip():
        raise ValueError("text follows the value")
    return value
