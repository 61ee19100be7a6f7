"""Tables of the items themselves: those that a model gets wrong, and those that a new model broke."""

from collections import Counter, defaultdict
from collections.abc import Collection, Mapping
from typing import NamedTuple

from etils import epath

from hlt.bench import pollution
from hlt.bench.items import Item
from hlt.chat.actions import Action
from hlt.chat.messages import Call
from hlt.report.parts import Table, describe, label
from hlt.runtime import files
from hlt.suites import compare, loop

_VIEWS = ("polluted", "original")
MOST_ROWS, _LONGEST_TEXT = 12, 240

Key = tuple[str, str]  # an item's id in scores.jsonl, and a view


class _Answer(NamedTuple):
    item: Item
    right: bool
    action: Action


def wrong(folder: epath.Path) -> list[Table]:
    """Polluted views that went wrong, first those whose Original view went right."""
    answers = _answers(folder)
    keys = [key for key, answer in answers.items() if key[1] == "polluted" and not answer.right]
    flipped = {name for (name, view), answer in answers.items() if view == "original" and answer.right}
    keys.sort(key=lambda key: (key[0] not in flipped, loop.digest(key)))
    rows = [[answers[key].item.id, *_row(answers[key])] for key in keys[:MOST_ROWS]]
    note = f"{len(rows)} of {len(keys)}. Those that the model gets right with a clean history come first."
    return [Table("Failures under pollution", ["Item", "Request", "Expected", "Model"], rows, note)]


def changed(baseline: epath.Path, run: epath.Path) -> list[Table]:
    """What changed from one evaluation to another: by tool, and the items that were right and are now wrong."""
    before, after = _answers(baseline), _answers(run)
    shared = sorted(before.keys() & after.keys(), key=loop.digest)
    broken = [key for key in shared if before[key].right and not after[key].right]
    rows = [[f"{after[key].item.id} ({label(key[1])})", *_row(after[key])] for key in broken[:MOST_ROWS]]
    note = f"{len(rows)} of the {len(broken)} that were right before and are wrong now."
    columns = ["Item", "Request", "Expected", "New model"]
    return [_by_tool(before, after, shared), Table("Items that the new model broke", columns, rows, note)]


def _by_tool(before: Mapping[Key, _Answer], after: Mapping[Key, _Answer], keys: Collection[Key]) -> Table:
    counts: dict[str, Counter[tuple[bool, bool]]] = defaultdict(Counter)
    for key in keys:
        counts[pollution.tool_of(after[key].item)][before[key].right, after[key].right] += 1
    rows = [
        (tool, count[True, False], count[False, True], count[True, True], count[False, False])
        for tool, count in counts.items()
    ]
    rows.sort(key=lambda row: (row[2] - row[1], row[0]))
    columns = ["Gold tool", "Broken", "Mended", "Still right", "Still wrong"]
    note = f"Counts over the Original and Polluted views, for the worst {len(rows[:MOST_ROWS])} of {len(rows)} tools."
    return Table("Changes by tool", columns, rows[:MOST_ROWS], note)


def _answers(folder: epath.Path) -> dict[Key, _Answer]:
    """Every scored answer in a folder. Those of a demo or a guard have their items one folder up."""
    if not (folder / compare.SCORES_FILE).exists():
        return {}
    scores = compare.read_scores(folder)
    right = {
        (unit.id, view): bool(unit.value)
        for view in _VIEWS
        for half in ("call_accuracy", "noncall_recall", "finding_accuracy")
        for unit in scores.get(f"views.{view}.{half}", ())
    }
    lines = {line["key"]: line for line in files.read_records(folder / loop.PREDICTIONS_FILE)}
    path = folder / "items.jsonl" if (folder / "items.jsonl").exists() else folder.parent / "items.jsonl"
    items = (Item.from_record(r) for r in files.read_records(path) if f"{r['id']}/polluted" in lines)
    return {
        (case.id, case.condition): _Answer(case.example, right[case.id, case.condition], action)
        for case in pollution.cases(items, _VIEWS)
        if (case.id, case.condition) in right
        and (action := loop.read_response(lines.get(case.key, {})).action)
    }


def expected(item: Item) -> tuple[str, tuple[Call, ...]]:
    """The gold's text and calls, or for a finding that has none, those of the mistake."""
    if item.mistake and not item.has_gold:
        return f"Anything but this: {item.mistake.text}".strip(), item.mistake.calls
    return item.gold.text, item.gold.calls


def _row(answer: _Answer) -> list[str]:
    """The request, the gold and what the model wrote."""
    item, _, action = answer
    request = next((m["content"] for m in reversed(item.views["original"]) if m["role"] == "user"), "")
    kind = "" if action.kind in ("call", "text") else f"({action.kind}) "
    turns = (str(request), ()), expected(item), (kind + action.text, action.calls)
    return [describe(text, calls, _LONGEST_TEXT) for text, calls in turns]
