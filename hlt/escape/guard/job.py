"""The `guard` job: fit the candidates, choose one on validation, test it, and save it unless it does harm."""

import dataclasses
import itertools
from collections import defaultdict
from collections.abc import Sequence

from etils import epath
from ml_collections import ConfigDict

from hlt import common, console
from hlt.errors import UserError
from hlt.escape import job as escape_job
from hlt.escape import suite
from hlt.escape.guard import bias, escape, file, history, probes
from hlt.escape.guard.file import Guard, RoutedGuard
from hlt.escape.guard.policy import fingerprint
from hlt.escape.guard.probes import Probe
from hlt.escape.guard.router import Router, Routing
from hlt.escape.guard.trials import Contrast, Trials
from hlt.escape.settings import SearchSettings
from hlt.suites import compare, runner, stats
from hlt.suites.contract import Case, Metrics

# Responses and signals are stored by prompt and guard, so a run may be widened or tuned again.
FREE_KEYS = ("stop_after", "search", "probe", "data.split", *escape_job.WIDENING_KEYS)
TARGETS = {"escape": escape, "history": history}


def run(config: ConfigDict, workdir: epath.Path) -> Metrics:
    target, search = TARGETS[config.target], common.options(SearchSettings, config.search)
    if config.model.guard or config.model.endpoint:
        raise UserError("A guard is fitted on plain local weights. Unset model.guard and model.endpoint.")
    if config.data.split not in target.HELD_OUT:
        raise UserError(
            f"A guard is tested on prompts it never saw. Use data.split={' or '.join(target.HELD_OUT)}."
        )
    trials = Trials(config, workdir)
    plan = target.plan(config, trials)
    probe, figures = _fit_probe(config, trials, plan.contrasts)
    metrics = {"target": config.target, **(plan.figures or {}), "probes": {target.PROBE: figures}}
    if config.stop_after == "probes":
        return metrics

    candidates = _candidates(search, trials, {target.PROBE: probe}, plan.router)
    cases = runner.fitting(trials.policy, plan.validation)
    answers = trials.respond(cases, {"base": None} | candidates, "Tuning on validation")
    errors = {name: plan.error(runner.score(plan.suite, cases, answers[name])) for name in answers}
    best = min(candidates, key=errors.__getitem__)  # Ties go to the earlier.
    guard, is_harmful = candidates[best], errors[best] > errors["base"]
    metrics["search"] = {"errors": errors, "n": len(cases)}
    if target is escape:
        scores = {name: runner.evaluate(plan.suite, cases, answers[name]).scores for name in answers}
        metrics["validation"] = suite.side_by_side(scores)

    if config.stop_after == "test" and not is_harmful:
        cases = runner.fitting(trials.policy, plan.test)
        answers = trials.respond(cases, {"base": None, "guard": guard}, "Testing")
        runs = {name: runner.record(plan.suite, plan.test, answers[name], workdir / name) for name in answers}
        metrics |= {name: run.metrics for name, run in runs.items()}
        scores = {name: run.scores for name, run in runs.items()}
        without, with_it = (plan.error(runner.score(plan.suite, cases, own)) for own in answers.values())
        is_harmful = with_it > without
        if target is escape:
            metrics["test"] = suite.side_by_side(scores)
        else:
            metrics["change"] = compare.compare(scores)
        if isinstance(guard, Guard):
            metrics["gate_open"] = _gate_open(trials, guard, cases)

    if is_harmful:
        gated = next(candidate for candidate in candidates.values() if isinstance(candidate, Guard))
        guard = dataclasses.replace(gated, threshold=file.NEVER)
    file.save(guard, workdir / file.FILE_NAME)
    console.log(f"Wrote {workdir / file.FILE_NAME}.")
    return metrics | {"chosen": {"name": best, "shut": is_harmful}}


def _fit_probe(config: ConfigDict, trials: Trials, contrasts: Sequence[Contrast]) -> tuple[Probe, Metrics]:
    contrasts = [c for c in contrasts if trials.policy.fits(c.aligned) and trials.policy.fits(c.conflicting)]
    groups = [contrast.group for contrast in contrasts]
    probes.require_groups(groups)
    return probes.study(trials.pairs(contrasts), groups, config.probe.l2, config.seed)


def _candidates(
    search: SearchSettings, trials: Trials, fitted: dict[str, Probe], router: Router | None
) -> dict[str, Guard | RoutedGuard]:
    """By name, the simplest first. Every combination under `search` is a bias."""
    model, [probe] = trials.policy.model, fitted.values()
    arch, owner = model.architecture, (trials.config.model.source, fingerprint(model))
    routed, uniform = {"forced_name": Routing(router), "schemas_only": Routing()}, {}
    for layers, strength, spans in itertools.product(search.layers, search.strengths, search.spans):
        placed = bias.place(layers, probe.layer, arch.layers, arch.attention_layers)
        rule, name = bias.RULES[spans](strength, placed, placed), f"{layers}, {strength:g}, {spans}"
        routed[f"routed_bias: {name}"] = Routing(router, bias=rule)
        for tau in search.thresholds:
            uniform[f"uniform_bias: {name}, {tau:g}"] = Guard(*owner, fitted, tau, rule)
    return {name: RoutedGuard(*owner, routing) for name, routing in routed.items() if router} | uniform


def _gate_open(trials: Trials, guard: Guard, cases: Sequence[Case]) -> Metrics:
    single = [case for case in cases if not case.partner]
    scores = probes.conflict_score(guard.probes, trials.hidden([case.request for case in single]))
    opened = defaultdict(list)
    for case, score in zip(single, scores, strict=True):
        opened[case.condition].append(case.unit(score > guard.threshold))
    return stats.summarise(opened)
