"""The data behind the page's browser: a sample of items with what the model did, or an audit's cases."""

import itertools
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from etils import epath

from hlt.bench.items import Item
from hlt.chat.messages import Message, calls_of, to_json
from hlt.report.failures import expected
from hlt.report.parts import describe
from hlt.runtime import files
from hlt.runtime.files import Record
from hlt.suites import loop

FINDINGS_FILE, CASES_FILE = "findings.jsonl", "cases.jsonl"
MOST_ITEMS = 600
MOST_CHARACTERS = 4_000_000
_MOST_READ = 5000  # of a benchmark that has no predictions, which can be gigabytes
_RUNS = ("", "before", "after")  # the folders that can hold predictions
_ITEM_FIELDS = (
    "id",
    "split",
    "intervention",
    "family",
    "origin",
    "planted",
    "planted_turns",
    "model_written",
)

Turn = tuple[str, str]  # A role and a text.


def collect(workdir: epath.Path) -> dict[str, Any] | None:
    """Entries hold indices into `turns`, because views and items share most of their messages."""
    turns: dict[Turn, int] = {}
    size = 0

    def number(turn: Turn) -> int:
        nonlocal size
        size += 0 if turn in turns else len(to_json(turn))
        return turns.setdefault(turn, len(turns))

    is_audit = (workdir / FINDINGS_FILE).exists()
    entries, total = (_cases if is_audit else _items)(workdir, number)
    shown = []
    for entry in entries:
        shown.append(entry)
        size += len(to_json(entry))
        if size > MOST_CHARACTERS:
            break
    if not is_audit:
        shown.sort(key=lambda item: (item["intervention"], item["id"]))
    title, file = ("Cases", FINDINGS_FILE) if is_audit else ("Items", "items.jsonl")
    about = {"title": title, "file": file, "is_sample": len(shown) < total}
    return about | {"items": shown, "turns": list(turns)} if shown else None


def _cases(workdir: epath.Path, number: Callable[[Turn], int]) -> tuple[Iterator[Record], int]:
    def entry(case: Record) -> Record:
        log = [number((role, text)) for role, text in case.pop("turns")]
        return case | {"views": {"log": log}, "actions": []}

    total = files.read_json(workdir / "metrics.json")["findings"]
    return map(entry, files.read_records(workdir / CASES_FILE)), total


def _items(workdir: epath.Path, number: Callable[[Turn], int]) -> tuple[Iterator[Record], int]:
    predictions = _predictions(workdir)
    folder = workdir / "after" if (workdir / "after/items.jsonl").exists() else workdir  # a demo's
    records: Iterable[Record] = files.read_records(folder / "items.jsonl")
    if predictions:
        chosen = set(sorted(predictions, key=loop.digest)[:MOST_ITEMS])
        records = (record for record in records if record["id"] in chosen)
    candidates = sorted(itertools.islice(records, _MOST_READ), key=lambda record: loop.digest(record["id"]))

    def entry(item: Item) -> Record:
        tools = ("tools", describe("\n".join(to_json(tool["function"]) for tool in item.tools)))
        calls = [vars(call) for call in item.gold.calls]
        return {key: getattr(item, key) for key in _ITEM_FIELDS} | {
            "source": item.source and vars(item.source),
            "decision": item.gold.decision,
            "gold": describe(*expected(item)),
            # The calls stay JSON text, because JavaScript would round a long number.
            "editable": to_json(calls) if calls else item.gold.text,
            "tools": number(tools),
            "views": {
                view: [number(turn_of(message)) for message in item.views[view]] for view in item.views
            },
            "actions": predictions.get(item.id, []),
        }

    return map(entry, map(Item.from_record, candidates[:MOST_ITEMS])), len(predictions or candidates)


def _predictions(workdir: epath.Path) -> dict[str, list[Record]]:
    by_item = defaultdict(list)
    for run in _RUNS:
        for record in files.read_records(workdir / run / loop.PREDICTIONS_FILE):
            if not {"id", "view", "right"} <= record.keys():  # Other suites use the same file name.
                continue
            response = loop.read_response(record)
            written = {"kind": "error", "text": describe(response.error)}
            if action := response.action:
                written = {"kind": action.kind, "text": describe(action.text, action.calls)}
            about = {"run": run, "view": record["view"], "right": record["right"]}
            by_item[record["id"]].append(about | written | {"output": describe(response.output)})
    return by_item


def turn_of(message: Message) -> Turn:
    return message["role"], describe(message.get("content") or "", calls_of(message))
