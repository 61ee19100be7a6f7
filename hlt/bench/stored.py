"""Reads files of items and of corrections, which a person may have written."""

import dataclasses
import io
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jsonschema
from etils import epath

from hlt.bench import exam, validate
from hlt.bench.items import DECISIONS, SPLITS, UNKNOWN, VIEWS, Item
from hlt.chat.normalise import normalise_messages, normalise_tools
from hlt.errors import UserError, unknown
from hlt.runtime import files

ITEMS = "items.jsonl"

_LONGEST_ITEM = 2**24  # characters; a log may be one far longer line
_TEXT, _OPTIONAL_TEXT = {"type": "string"}, {"type": ["string", "null"]}
_TEXTS = {"type": "array", "items": _TEXT}
_CALL = {
    "type": "object",
    "required": ["name", "arguments"],
    "properties": {"name": _TEXT, "arguments": {"type": "object"}},
    "additionalProperties": False,
}
GOLD_SCHEMA = {
    "type": "object",
    "required": ["calls"],
    "properties": {
        "calls": {"type": "array", "items": _CALL},
        "text": _OPTIONAL_TEXT,
        "decision": {"enum": [*DECISIONS, UNKNOWN]},
        "mentions": {"type": "array", "items": _TEXTS},
    },
}
_SOURCE = {"type": ["object", "null"], "required": ["file", "line", "message"]}
_MISTAKE = {
    "type": ["object", "null"],
    "required": ["kind", "calls"],
    "properties": {"calls": {"type": "array", "items": _CALL}, "source": _SOURCE}
    | dict.fromkeys(("kind", "text", "argument"), _TEXT),
}
_ITEM_SCHEMA = {
    "type": "object",
    "required": ["id", "group", "split", "intervention", "tools", "views", "gold"],
    "properties": {
        **dict.fromkeys(("id", "split", "intervention"), _TEXT),
        **dict.fromkeys(("family", "origin", "donor"), _OPTIONAL_TEXT),
        **dict.fromkeys(("planted", "model_written"), _TEXTS),
        "group": {"type": ["string", "integer"]},
        "tools": {"type": "array"},
        "views": {"type": "object", "required": list(VIEWS), "additionalProperties": {"type": "array"}},
        "gold": GOLD_SCHEMA,
        "planted_turns": {"type": "array", "items": {"type": "integer"}},
        "source": _SOURCE,
        "mistake": _MISTAKE,
    },
}


def stored_items(source: str) -> epath.Path | None:
    """The file of items that `data.source` names: a folder's `items.jsonl`, or any file that starts with an item."""
    if source in ("", "builtin", "bfcl", *exam.FILES) or source.startswith("hf://"):
        return None
    path = epath.Path(source).expanduser()
    if path.is_dir():
        path /= ITEMS
    if not (Path(path).is_file() if files.is_local(path) else path.exists()):  # A pipe can be read only once.
        return None
    return path if path.name == ITEMS or _starts_with_item(path) else None


def read_items(path: epath.Path) -> Iterator[Item]:
    """The items that a workdir has accepted, as it stored them."""
    return (Item.from_record(record) for _, record in records(path, _ITEM_SCHEMA))


def checked_items(path: epath.Path) -> Iterator[Item]:
    """The items of a source, in normal form. The first that breaks a rule is an error."""
    ids = set()
    for place, record in records(path, _ITEM_SCHEMA):
        try:
            item = _normalised(Item.from_record(record))
        except ValueError as error:
            raise UserError(f"{place}: {error}.") from None
        if item.split not in SPLITS:
            raise UserError(f"{place}: {unknown('split', item.split, SPLITS)}")
        if item.id in ids:
            raise UserError(f"{place}: an earlier item has the id {item.id!r} too.")
        if fault := validate.find_scoring_fault(item):
            raise UserError(f"{place}: {fault}.")
        ids.add(item.id)
        yield item


def records(path: epath.Path, schema: dict[str, Any]) -> Iterator[tuple[str, Any]]:
    """Each line of a JSONL file, after its place in words. Every line must fit `schema`."""
    validator = jsonschema.Draft202012Validator(schema)
    with _open(path) as file:
        try:
            for number, line in enumerate(file, 1):
                place = f"{path}, line {number}"
                if line.strip():
                    validator.validate(record := json.loads(line))
                    yield place, record
        except UnicodeDecodeError:
            raise UserError(f"{path} is not UTF-8 text.") from None
        except json.JSONDecodeError as error:
            raise UserError(f"{place}, is not valid JSON: {error.msg}. Mend or remove it.") from None
        except jsonschema.ValidationError as error:
            cause = error.message.replace(repr(error.instance), f"{error.instance!r:.60}")
            where = error.json_path.removeprefix("$").removeprefix(".")
            raise UserError(f"{place}: {where and f'in {where}, '}{cause}.") from None


def _open(path: epath.Path) -> io.TextIOWrapper:
    return io.TextIOWrapper(path.open("rb"), encoding="utf-8-sig")


def _starts_with_item(path: epath.Path) -> bool:
    """Two of an item's own fields are enough, so that an item which lacks one is told so."""
    with _open(path) as file:
        try:
            record = json.loads(next(filter(str.strip, iter(lambda: file.readline(_LONGEST_ITEM), "")), ""))
        except (ValueError, RecursionError):
            return False
    return isinstance(record, dict) and len(record.keys() & {"views", "gold", "intervention"}) > 1


def _normalised(item: Item) -> Item:
    views = {}
    for name, messages in item.views.items():
        try:
            normal = normalise_messages(messages)
        except ValueError as error:
            raise ValueError(f"in views.{name}, {error}") from None
        # Runs pair by their prompts, so the exam's calls, whose content is null, must stay as they are.
        filled = [
            m | {"content": ""} if "tool_calls" in m and m.get("content", "") is None else m for m in messages
        ]
        views[name] = messages if filled == normal else normal
    return dataclasses.replace(item, views=views, tools=normalise_tools(item.tools))
