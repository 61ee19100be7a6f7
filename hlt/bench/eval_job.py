"""The `eval` job: score a model on the three-view benchmark."""

from collections.abc import Iterator, Sequence
from typing import Any

from etils import epath
from ml_collections import ConfigDict

from hlt import common, console
from hlt.bench import pollution
from hlt.bench.items import Item
from hlt.bench.job import ITEMS, load_items, read_items
from hlt.bench.select import select
from hlt.runtime import files
from hlt.runtime.workdir import resolve
from hlt.suites import loop

# A prediction is stored per item and view, so a run may be widened without asking again.
FREE_KEYS = ("rescore", "views", "data.limit")


def run(config: ConfigDict, workdir: epath.Path) -> dict[str, Any]:
    views = list(dict.fromkeys(config.views.replace(",", " ").split()))
    pollution.check_views(views)
    policy, path = common.lazy_policy(config, workdir), workdir / loop.PREDICTIONS_FILE
    items = select(load_items(config, workdir), config.data.split, config.data.limit, config.seed)
    warning = config.warning or pollution.WARNING
    if seen := count_seen(config.model.source, items):
        console.warn(
            f"{seen} of the {len(items)} items are among the model's own training or validation items, which "
            "flatters it. Score it on data.split=test, with the seed that it was trained with."
        )
    metrics = pollution.evaluate(
        policy, items, views, path, warning=warning, warn_always=config.warn_always, seed=config.seed
    )
    return metrics | {"seen_in_training": seen}


def count_seen(source: str, items: Sequence[Item]) -> int:
    """Items are matched by their clean prompt, so one under another id or other pollution counts too."""
    seen = {_clean_prompt(item) for item in _training_items(source)}
    return sum(_clean_prompt(item) in seen for item in items) if seen else 0


def _clean_prompt(item: Item) -> str:
    return loop.digest([item.views["original"], item.tools])


def _training_items(source: str) -> Iterator[Item]:
    """Those of every run that led to these weights: an export leads to its training run, and that to its base."""
    visited = set()
    while source and source not in visited:
        visited.add(source)
        folder = resolve(source)
        folder = folder.parent if folder.name in ("hf", "adapter") else folder
        stored = files.read_json(folder / "config.json") if (folder / "config.json").exists() else {}
        if "format_version" not in stored:
            return
        if stored["job"] in ("distill", "demo"):
            split = stored["data"]["split"] if stored["job"] == "distill" else "train"
            yield from (
                i for i in read_items(folder / ITEMS) if split == "all" or i.split in (split, "validation")
            )
        source = stored.get("model", {}).get("source", "")
