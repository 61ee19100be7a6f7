"""The `demo` job: build the benchmark, score the model, distil, score it again and export it."""

import copy
from typing import Any

from etils import epath
from ml_collections import ConfigDict

from hlt import common
from hlt.bench import exam, pollution
from hlt.bench.job import load_items
from hlt.bench.select import select_to_score
from hlt.bench.stored import ITEMS
from hlt.distill import job as distill
from hlt.errors import UserError
from hlt.export.job import export
from hlt.model.sources import find_source
from hlt.runtime import caches, files, hosts
from hlt.suites import compare, loop

FREE_KEYS = distill.FREE_KEYS


def run(config: ConfigDict, workdir: epath.Path) -> dict[str, Any]:
    recipe = distill.read_recipe(config)
    items = load_items(config, workdir, goldless=True)
    takes_exam = config.exam and (config.data.source, config.data.split) == ("builtin", "test")
    scored = select_to_score(
        exam.items(config.exam) if takes_exam else items, config.data.split, config.data.limit, config.seed
    )
    groups = {item.group for item in scored}
    unscored = [item for item in items if item.has_gold and item.group not in groups]
    chosen = [item for item in unscored if item.split == "train"]
    if not chosen:
        raise UserError(
            "No training conversation is left beside those that are scored. Lower data.limit, set "
            "data.split=test, or give more conversations."
        )

    def evaluate(stage: str, source: str) -> dict[str, Any]:
        settings, path = copy.deepcopy(config), workdir / stage / "predictions.jsonl"
        settings.model.source = source
        path.parent.mkdir(exist_ok=True)
        policy = loop.LazyPolicy(lambda: common.open_policy(settings))
        found = pollution.evaluate(
            policy, scored, path=path, seed=config.seed, description=f"Scoring {stage}"
        )
        # For the report, since the exam is not among the workdir's own items.
        files.write_records(path.parent / ITEMS, (item.to_record() for item in scored))
        return found

    before = evaluate("before", config.model.source)
    caches.return_freed_memory()  # Each stage loads the model anew.
    train = distill.distill(config, recipe, chosen, unscored, workdir)
    caches.return_freed_memory()
    after = evaluate("after", str(workdir))
    caches.return_freed_memory()
    exported = export(find_source(str(workdir)), common.open_mesh(config), "float32", workdir / "hf")
    change = compare.change(workdir / "before", workdir / "after") if hosts.is_first() else {}
    return {"before": before, "after": after, "change": change, "train": train, "export": exported}
