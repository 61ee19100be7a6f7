"""The `eval` job: score a model on the three-view benchmark."""

from typing import Any

from etils import epath
from ml_collections import ConfigDict

from hlt import common, console
from hlt.bench import pollution
from hlt.bench.evidence import seen_in_training
from hlt.bench.job import load_items
from hlt.bench.select import select_to_score
from hlt.suites import gate, loop

# A prediction is stored per item and view, so a run may be widened without asking again.
FREE_KEYS = ("rescore", "views", "data.limit")


def run(config: ConfigDict, workdir: epath.Path) -> dict[str, Any]:
    views = list(dict.fromkeys(config.views.replace(",", " ").split()))
    policy, path = common.lazy_policy(config, workdir), workdir / loop.PREDICTIONS_FILE
    stored = load_items(config, workdir, goldless=True)
    items = select_to_score(stored, config.data.split, config.data.limit, config.seed)
    warning = config.warning or pollution.WARNING
    if seen := len(seen_in_training(config.model.source, items)):
        console.warn(
            f"{seen} of the {len(items)} items are among the model's own training or validation items, which "
            "flatters it. Score it on data.split=test, with the seed that it was trained with."
        )
    if (count := sum(not item.mistake for item in items)) < gate.ITEMS_NEEDED:
        console.log(gate.advice(count))
    metrics = pollution.evaluate(
        policy, items, views, path, warning=warning, warn_always=config.warn_always, seed=config.seed
    )
    return metrics | {"seen_in_training": seen}
