"""The `traces` job: multi-turn episodes with earlier reasoning kept or deleted, or with planted history."""

from typing import Any

from etils import epath
from ml_collections import ConfigDict

from hlt import common, console, errors
from hlt.reasoning import episodes, traces
from hlt.suites import bfcl, sample

# An episode is stored per task, seed and arm, so a run may be widened without playing any again.
FREE_KEYS = ("arms", "seeds", "margin", "data.limit", "data.categories", "data.backends", "episodes.parallel")


def run(config: ConfigDict, workdir: epath.Path) -> dict[str, Any]:
    rules = common.options(episodes.Rules, config.episodes)
    tasks = bfcl.multi_turn(config.data.categories)
    if backends := config.data.backends:
        known = sorted({name for task in tasks for name in task.backends})
        for name in set(backends) - set(known):
            raise errors.unknown("backend", name, known)
        tasks = [task for task in tasks if set(task.backends) <= set(backends)]
        if not tasks:
            raise errors.UserError(f"No task uses only {', '.join(backends)}. Add to data.backends.")
    if config.seeds > 1 and not config.sampling.temperature:
        console.warn("Greedy decoding gives the same episode for every seed. Set sampling.temperature.")
    return traces.evaluate(
        common.lazy_policy(config, workdir),
        sample.balanced(tasks, lambda task: task.category, config.data.limit, config.seed),
        config.arms,
        workdir,
        seeds=range(config.seed, config.seed + config.seeds),
        rules=rules,
        margin=config.margin,
        interventions=config.interventions,
    )
