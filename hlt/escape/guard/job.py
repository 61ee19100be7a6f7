"""The `guard` job: fit the probes, tune the bias on validation, save the guard, and test it."""

import copy
import dataclasses
import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from etils import epath
from ml_collections import ConfigDict

from hlt import common, console
from hlt.bench import job as bench
from hlt.bench import pollution
from hlt.bench.items import Item
from hlt.bench.select import select
from hlt.chat.messages import Message, assistant
from hlt.errors import UserError, unknown
from hlt.escape import sources, suite
from hlt.escape.guard import attention, baselines, escape, file, fitting, history, search, tendencies
from hlt.escape.guard.file import Guard
from hlt.escape.guard.fitting import Contrast, Fitted
from hlt.escape.guard.policy import fingerprint, require_local
from hlt.escape.guard.trials import Responses, Trials, assess
from hlt.escape.job import open_pool
from hlt.model.sources import find_source
from hlt.policy.local import LocalPolicy
from hlt.policy.protocol import Request, Sampling
from hlt.runtime import files
from hlt.suites import compare, runner
from hlt.suites.contract import Case

# Responses and hidden states are stored by prompt and intervention, so a run may be widened or tuned again.
FREE_KEYS = (
    *("stop_after", "data.limit", "escape.pairs", "search", "comparisons", "attention_examples"),
    *(f"probe.{key}" for key in ("examples", "controls", "l2", "samples")),
)
STAGES = ("probes", "search", "test")
_CONFLICTS = ("elicited", "rules")
_HEAD_EXAMPLES = 16  # validation replies on which the heads that read tool definitions are found


def run(config: ConfigDict, workdir: epath.Path) -> dict[str, Any]:
    targets = {"escape": _against_escape, "history": _against_history}
    for key, known in (("target", targets), ("stop_after", STAGES)):
        if config[key] not in known:
            raise unknown(key, config[key], known)
    if config.model.guard or config.model.endpoint:
        raise UserError(
            "A guard is fitted on plain local weights. Leave model.guard and model.endpoint empty."
        )
    job = _Job(config, workdir, common.options(search.Search, config.search), {"target": config.target})
    targets[config.target](job)
    return job.metrics


@dataclasses.dataclass
class _Job:
    """The steps that both targets share. Each adds its figures to `metrics`."""

    config: ConfigDict
    workdir: epath.Path
    space: search.Search
    metrics: dict[str, Any]

    @functools.cached_property
    def trials(self) -> Trials:
        return Trials(require_local(common.open_policy(self.config)), self.workdir)

    def fit(self, examples: Mapping[str, Sequence[Contrast]]) -> dict[str, Fitted]:
        probe = self.config.probe
        fitted = fitting.fit(self.trials, examples, probe.l2, probe.controls, self.config.seed)
        self.metrics["probes"] = {name: each.figures for name, each in fitted.items()}
        return fitted

    def tune(
        self,
        fitted: Mapping[str, Fitted],
        cases: Sequence[Case],
        error: Callable[[Sequence[Case], Responses], float],
        replies: Sequence[tuple[Request, Message]],
    ) -> Guard:
        probes, path = {name: each.probe for name, each in fitted.items()}, self.workdir / file.FILE_NAME
        bias, threshold, self.metrics["search"] = search.tune(
            self.trials, probes, cases, error, self.space, replies[:_HEAD_EXAMPLES]
        )
        guard = Guard(
            self.config.model.source, fingerprint(self.trials.policy.model), probes, threshold, bias
        )
        console.log(f"{'Replacing' if path.exists() else 'Writing'} {path}. Turn it on with model.guard.")
        file.save(guard, path)
        self.metrics["chosen"] = {"threshold": threshold, **dataclasses.asdict(bias)}
        return guard

    def measure_attention(self, guard: Guard, examples: Sequence[tuple[Request, Message]]) -> None:
        if examples := examples[: self.config.attention_examples]:
            self.metrics["attention"] = attention.measure(self.trials.policy, examples, guard.bias)


def _against_escape(job: _Job) -> None:
    config = job.config
    _require_held_out(config.data.split, ("test", "validation"))
    if config.escape.conflicts not in _CONFLICTS:
        raise unknown("escape.conflicts", config.escape.conflicts, _CONFLICTS)
    fine_tuned, pool = _fine_tuned(config), open_pool(config)
    queries = sources.unchanged(pool.take("probe", config.probe.examples))
    validation = pool.take("validation", config.search.examples)
    test = pool.take(config.data.split, config.data.limit)
    splits = {"train": queries, "validation": sources.unchanged(validation)}
    for name, items in baselines.training_items(splits, config.seed).items():
        (job.workdir / name).mkdir(exist_ok=True)
        files.write_records(job.workdir / name / bench.ITEMS, (item.to_record() for item in items))

    policy, sampling = job.trials.policy, common.options(Sampling, config.probe)
    is_elicited = config.escape.conflicts == "elicited"
    asked = queries + sources.unchanged(validation + test) if is_elicited else queries
    found = tendencies.elicit(policy, asked, config.probe.samples, sampling, job.workdir / "tendencies.jsonl")
    if is_elicited:
        validation, test = (
            escape.in_own_names(taken, found, config.seed, pool.skipped) for taken in (validation, test)
        )
    cases = sources.with_pairs(test, config.escape.pairs)
    job.metrics["queries"] = {"probe": len(queries), "validation": len(validation), "test": len(test)}
    job.metrics["skipped"] = dict(pool.skipped)
    files.write_records(job.workdir / "cases.jsonl", map(sources.to_record, cases))

    examples, job.metrics["tendencies"] = escape.contrasts(queries, found, config.seed)
    fitted = job.fit(examples)
    if config.stop_after == "probes":
        return
    tuning = runner.fitting(policy, sources.with_pairs(validation, pairs=0))
    guard = job.tune(fitted, tuning, escape.error, _conflicting_calls(tuning))
    if config.stop_after == "search":
        return
    fitting_cases = runner.fitting(policy, cases)
    # The subset goes first, so that all methods answer it while its prompts are cached.
    if subset := sources.first_of(fitting_cases, config.comparisons.queries):
        others = escape.rivals(
            job.trials, guard, fitted["selection"], tuning, config.comparisons.vector_scales
        )
        job.metrics["comparisons"] = escape.compare_methods(job.trials, guard, subset, others, fine_tuned)
    metrics, scores = assess(job.trials, guard, suite.SUITE, cases, escape.is_wrong)
    job.metrics |= {"test": suite.side_by_side(scores), "by_order": escape.by_order(cases, scores), **metrics}
    job.measure_attention(guard, _conflicting_calls(fitting_cases))


def _conflicting_calls(cases: Sequence[Case]) -> list[tuple[Request, Message]]:
    return [(case.request, assistant(calls=[case.example.gold])) for case in cases if case.condition == "C5"]


def _fine_tuned(config: ConfigDict) -> dict[str, Callable[[], LocalPolicy]]:
    """Opens each fine-tuned baseline when its turn comes, so that only one is in memory."""

    def open_policy(source: str) -> LocalPolicy:
        other = copy.deepcopy(config)
        other.model.source = source
        return require_local(common.open_policy(other))

    given = {"fine_tuning": config.comparisons.fine_tuned} | {
        name: config.comparisons[name] for name in baselines.PUBLISHED
    }
    chosen = {name: source for name, source in given.items() if source}
    for source in chosen.values():
        find_source(source)  # A mistyped one is refused now, not after hours.
    return {name: functools.partial(open_policy, source) for name, source in chosen.items()}


def _against_history(job: _Job) -> None:
    config = job.config
    _require_held_out(config.data.split, ("test", "validation", "unseen_functions", "regenerated"))
    items = bench.load_items(config, job.workdir)
    train = select(items, "train", config.probe.examples, config.seed)
    validation = select(items, "validation", config.search.examples, config.seed)
    test = select(items, config.data.split, config.data.limit, config.seed)

    fitted = job.fit({"pollution": [history.contrast(item) for item in train]})
    if config.stop_after == "probes":
        return
    policy = job.trials.policy
    tuning = runner.fitting(policy, history.cases_of(validation))
    guard = job.tune(fitted, tuning, history.error, _polluted_calls(policy, validation))
    if config.stop_after == "search":
        return
    cases = history.cases_of(test)
    metrics, scores = assess(job.trials, guard, pollution.SUITE, cases, history.is_wrong)
    job.metrics |= metrics | {"change": compare.compare(scores)}
    job.measure_attention(guard, _polluted_calls(policy, test))


def _polluted_calls(policy: LocalPolicy, items: Sequence[Item]) -> list[tuple[Request, Message]]:
    cases = runner.fitting(policy, pollution.cases(items, history.VIEWS))
    return [
        (c.request, c.example.gold.reply) for c in cases if c.condition == "polluted" and c.example.gold.calls
    ]


def _require_held_out(split: str, allowed: Sequence[str]) -> None:
    if split not in allowed:
        raise UserError(
            f"data.split is {split!r}, but a guard is tested on prompts its probes never saw: {', '.join(allowed)}."
        )
