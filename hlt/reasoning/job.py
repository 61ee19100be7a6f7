"""The `traces` job: multi-turn episodes with earlier reasoning kept or deleted, or with planted history."""

import functools
import itertools
from collections.abc import Sequence

from etils import epath
from ml_collections import ConfigDict

from hlt import common, console, errors
from hlt.policy.protocol import Policy
from hlt.reasoning import episode_pollution, traces
from hlt.reasoning.episodes import Episode, Player
from hlt.reasoning.settings import DOSES, KEPT, POLLUTED, Rules
from hlt.suites import bfcl, runner, sample
from hlt.suites.contract import Case, Metrics, Suite

# An episode is stored per task, seed and arm, so a run may be widened without playing any again.
FREE_KEYS = ("arms", "seeds", "margin", "data.limit", "data.categories", "data.backends", "episodes.parallel")


def run(config: ConfigDict, workdir: epath.Path) -> Metrics:
    tasks = bfcl.multi_turn(config.data.categories)
    if backends := config.data.backends:
        known = sorted({name for task in tasks for name in task.backends})
        if strangers := set(backends) - set(known):
            raise errors.unknown("backend", min(strangers), known)
        tasks = [task for task in tasks if set(task.backends) <= set(backends)]
        if not tasks:
            raise errors.UserError(f"No task uses only {', '.join(backends)}. Add to data.backends.")
    if config.seeds > 1 and not config.sampling.temperature:
        console.warn("Greedy decoding gives the same episode for every seed. Set sampling.temperature.")
    tasks = sample.balanced(tasks, lambda task: task.category, config.data.limit, config.seed)
    return evaluate(common.lazy_policy(config, workdir), tasks, config, workdir)


def evaluate(
    policy: Policy | None, tasks: Sequence[bfcl.Task], config: ConfigDict, workdir: epath.Path
) -> Metrics:
    arms, seeds = list(dict.fromkeys(config.arms)), range(config.seed, config.seed + config.seeds)
    if not arms or (POLLUTED in arms and KEPT not in arms):
        raise errors.UserError("Add kept to `arms`, as the others are paired with it.")
    planned = [
        Episode(task, arm, seed) for task, seed, arm in itertools.product(tasks, seeds, arms) if arm in DOSES
    ]
    if POLLUTED in arms:
        planned += episode_pollution.plant(tasks, seeds, config.interventions)
    summarise = functools.partial(traces.summarise, arms=arms, margin=config.margin)
    player = Player(common.options(Rules, config.episodes), len(arms))
    suite = Suite(traces.score, summarise=summarise, notes=traces.notes, solver=player)
    cases = [Case(e.key, e.pair, e.task.group, e, e, e.arm) for e in planned]
    return runner.run(suite, policy, cases, workdir / "episodes.jsonl", "Episodes").metrics
