"""What two evaluations can show the gate: held-out items, the same for both, scored on weights that still exist."""

from collections.abc import Collection, Iterable, Iterator, Mapping
from typing import Any

from etils import epath

from hlt.bench.items import Item
from hlt.bench.job import ITEMS, read_items
from hlt.inputs import fingerprint_inputs
from hlt.runtime import files, workdir
from hlt.suites import compare, gate, loop

_TRAINING_SPLITS = ("train", "validation")
_WEIGHTS = ("model.source", "model.guard")


class _Evaluation:
    """What `eval` left in a folder. Items go by their ids."""

    def __init__(self, folder: epath.Path) -> None:
        self.folder = folder
        self.metrics, self.scores = compare.read_metrics(folder), compare.read_scores(folder)
        is_own_run = (folder / "config.json").exists()  # One inside a demo or a guard has no settings.
        self.settings = workdir.flatten(workdir.read_config(folder)) if is_own_run else {}
        lines = loop.read_lines(folder / loop.PREDICTIONS_FILE)
        actions = [(line["key"].rpartition("/")[0], line.get("action")) for line in lines]
        self.failed = {name for name, action in actions if not action}  # too long, or an error
        self.cut_off = {name for name, action in actions if action and action["kind"] == "truncated"}
        checked = (*gate.CHECKS.values(), gate.FINDINGS)
        self.units = {unit.id for name in checked for unit in self.scores.get(name, ())}

    def items(self, names: Collection[str]) -> dict[str, Item]:
        path = self.folder / ITEMS if (self.folder / ITEMS).exists() else self.folder.parent / ITEMS
        return {item.id: item for item in read_items(path) if item.id in names} if path.exists() else {}

    def side(self, units: set[str], left_out: Collection[str]) -> gate.Side:
        scores = {
            name: [unit for unit in score if _item_of(unit.id) not in left_out]
            for name, score in self.scores.items()
        }
        return gate.Side(scores, {unit for unit in units - self.units if _item_of(unit) in self.failed})


def judge(baseline: epath.Path, run: epath.Path, margins: Mapping[str, float]) -> dict[str, Any]:
    """The gate's verdict on the evaluations in two folders."""
    old, new = _Evaluation(baseline), _Evaluation(run)
    units = old.units | new.units
    names = set(map(_item_of, units))
    old_items, items = old.items(names), new.items(names)
    seen = seen_in_training(new.settings.get("model.source", ""), items.values())
    # A served or foreign model keeps no record of its training, so a training item is never evidence.
    not_held_out = seen | {name for name, item in items.items() if item.split in _TRAINING_SPLITS}

    doubts = list(_changed_weights(new))
    if differing := sum(_question(old_items.get(name)) != _question(items.get(name)) for name in names):
        doubts.append(
            f"The two runs differ in the prompts or golds of {differing} items. "
            "Score both on the same items, with the same bench.corrections."
        )
    if names <= not_held_out or new.metrics.get("seen_in_training", 0) > len(seen):
        doubts.append("The model may have been trained on these items. Score both models on data.split=test.")
    if len(cut_off := old.cut_off & new.cut_off & names) > compare.MOST_LOST * len(names):
        doubts.append(
            f"Both models ran out of tokens on {len(cut_off)} of the {len(names)} items. "
            "Score them with a higher sampling.max_new_tokens."
        )
    lost = max(compare.lost_share(old.metrics), compare.lost_share(new.metrics))
    result = gate.decide(new.side(units, not_held_out), old.side(units, not_held_out), margins, lost, doubts)
    return result | {"not_held_out": len(not_held_out)}


def seen_in_training(source: str, items: Iterable[Item]) -> set[str]:
    """The ids of the items that `source` was trained or validated on, under whatever id and pollution."""
    seen = {mark for item in _training_items(source) for mark in _marks(item)}
    return {item.id for item in items if seen and not seen.isdisjoint(_marks(item))}


def _marks(item: Item) -> tuple[str, str]:
    """Names for an item's clean prompt and for its conversation."""
    clean = item.views["original"]
    opening = next((message for message in clean if message["role"] == "user"), None)
    return loop.digest([clean, item.tools]), loop.digest([item.group, opening])


def _training_items(source: str) -> Iterator[Item]:
    """Those of every run that led to these weights: an export leads to its training run, and that to its base."""
    visited = set()
    while source and source not in visited:
        visited.add(source)
        folder = workdir.resolve(source)
        folder = folder.parent if folder.name in ("hf", "adapter") else folder
        stored = files.read_json(folder / "config.json") if (folder / "config.json").exists() else {}
        if "format_version" not in stored:
            return
        if stored["job"] in ("distill", "demo"):
            split = stored["data"]["split"] if stored["job"] == "distill" else "train"
            items = read_items(folder / ITEMS)
            yield from (item for item in items if split == "all" or item.split in (split, "validation"))
        source = stored.get("model", {}).get("source", "")


def _changed_weights(run: _Evaluation) -> Iterator[str]:
    model = {key: run.settings.get(key) for key in (*_WEIGHTS, "model.endpoint")}
    scored, now = workdir.read_stamp(run.folder, "inputs"), fingerprint_inputs(model, run.folder)
    for key in _WEIGHTS:
        if scored.get(key) != now.get(key):
            state = "is not what" if key in now else "cannot be found from here, so it may not be what"
            yield f"{model[key]} {state} {run.folder} scored. Run `eval` on it in a new workdir."


def _question(item: Item | None) -> object:
    """All that decides an item's gated scores."""
    asked = item and (item.views["original"], item.views["polluted"], item.tools)
    return item and (asked, item.gold, item.mistake and item.mistake.calls)


def _item_of(unit_id: str) -> str:
    return unit_id.rpartition("#")[0]
