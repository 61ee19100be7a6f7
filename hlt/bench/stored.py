"""Reads files of items and of corrections, which a person may have written."""

import dataclasses
import io
import json
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, TypeVar

import pydantic
from etils import epath

from hlt.bench import exam, validate
from hlt.bench.items import SPLITS, Item
from hlt.chat.normalise import as_dict, normalise_messages, normalise_tools
from hlt.errors import UserError, unknown
from hlt.runtime import files

ITEMS = "items.jsonl"

_LONGEST_ITEM = 2**24  # characters; a log may be one far longer line
T = TypeVar("T")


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
    return records(path, Item.from_record)


def checked_items(path: epath.Path) -> Iterator[Item]:
    """The items of a source, in normal form. The first that breaks a rule is an error."""
    ids = set()

    def checked(record: dict[str, Any]) -> Item:
        item = _normalised(Item.from_record(record))
        if item.split not in SPLITS:
            raise unknown("split", item.split, SPLITS)
        if item.id in ids:
            raise UserError(f"an earlier item has the id {item.id!r} too.")
        if fault := validate.find_scoring_fault(item):
            raise UserError(f"{fault}.")
        ids.add(item.id)
        return item

    return records(path, checked)


def records(path: epath.Path, read: Callable[[dict[str, Any]], T]) -> Iterator[T]:
    """What `read` makes of each line of a JSONL file. An error gets the line's place."""
    with _open(path) as file:
        try:
            for number, line in enumerate(file, 1):
                place = f"{path}, line {number}"
                if line.strip():
                    yield read(as_dict(json.loads(line)))
        except UnicodeDecodeError:
            raise UserError(f"{path} is not UTF-8 text.") from None
        except json.JSONDecodeError as error:
            raise UserError(f"{place}, is not valid JSON: {error.msg}. Mend or remove it.") from None
        except pydantic.ValidationError as error:
            first = error.errors()[0]
            cause = first["msg"].lower().replace("tuple", "list").partition(" or an instance")[0]
            raise UserError(f"{place}: in {'.'.join(map(str, first['loc']))}, {cause}.") from None
        except (ValueError, UserError) as error:
            raise UserError(f"{place}: {error}{'' if isinstance(error, UserError) else '.'}") from None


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
