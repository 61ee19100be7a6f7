"""The `guard` job: fit the probes, tune the bias on validation, save the guard, and test it."""

import dataclasses
import itertools
from collections import defaultdict
from collections.abc import Sequence

from etils import epath
from ml_collections import ConfigDict

from hlt import common, console
from hlt.errors import UserError
from hlt.escape import suite
from hlt.escape.guard import attention, bias, escape, file, history, probes
from hlt.escape.guard.file import Guard
from hlt.escape.guard.policy import fingerprint
from hlt.escape.guard.probes import Probe
from hlt.escape.guard.trials import Contrast, Method, Plan, Trials
from hlt.escape.settings import SearchSettings
from hlt.suites import compare, runner, stats
from hlt.suites.contract import Case, Metrics

# Responses and hidden states are stored by prompt and intervention, so a run may be widened or tuned again.
FREE_KEYS = (
    *("stop_after", "data.limit", "escape.pairs", "search", "comparisons", "attention_examples"),
    *(f"probe.{key}" for key in ("examples", "controls", "l2", "samples")),
)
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
    fitted, metrics = {}, {"target": config.target, **plan.figures, "probes": {}}
    for name, contrasts in plan.contrasts.items():
        fitted[name], metrics["probes"][name] = _fit(config, trials, contrasts)
    if config.stop_after == "probes":
        return metrics

    guard, metrics["search"] = _tune(search, trials, plan, fitted)
    metrics["chosen"] = {"threshold": guard.threshold, **dataclasses.asdict(guard.bias)}
    file.save(guard, workdir / file.FILE_NAME)
    console.log(f"Wrote {workdir / file.FILE_NAME}.")
    if config.stop_after == "search":
        return metrics

    methods = {"base": Method(), "guard": Method(guard.bias, guard.threshold)}
    # The comparisons go first, so that all methods answer their prompts while those are cached.
    if target is escape and config.comparisons.queries:
        metrics["comparisons"] = escape.compare(config, trials, plan, guard, methods)
    runs = trials.evaluate(plan.suite, plan.test, fitted, methods, workdir)
    metrics |= {name: run.metrics for name, run in runs.items()}
    scores = {name: run.scores for name, run in runs.items()}
    if target is escape:
        metrics["test"] = suite.side_by_side(scores)
    else:
        metrics["change"] = compare.compare(scores)
    metrics["gate_open"] = _gate_open(trials, guard, plan.test)
    calls = [(request, call) for request, call in plan.calls if trials.policy.fits(request)]
    if calls := calls[: config.attention_examples]:
        metrics["attention"] = attention.measure(trials.policy, calls, guard.bias)
    return metrics


def _fit(config: ConfigDict, trials: Trials, contrasts: Sequence[Contrast]) -> tuple[Probe, Metrics]:
    contrasts = trials.fitting(contrasts)
    groups = [contrast.group for contrast in contrasts]
    probes.require_groups(groups)
    pairs = trials.pairs(contrasts)
    probe, figures = probes.study(pairs, groups, config.probe.l2, config.seed)
    controls = [(row, contrast.unfamiliar) for row, contrast in enumerate(contrasts) if contrast.unfamiliar]
    # A fifth of the groups at most, so that the rest can still fit a probe.
    if held_out := dict(controls[: min(config.probe.controls, len(set(groups)) // 5)]):
        unfamiliar = dict(zip(held_out, trials.hidden(list(held_out.values())), strict=True))
        figures["control"] = probes.control(pairs, groups, unfamiliar, probe.layer, config.probe.l2)
    return probe, figures


def _tune(
    search: SearchSettings, trials: Trials, plan: Plan, fitted: dict[str, Probe]
) -> tuple[Guard, Metrics]:
    """Tries every combination of settings. Ties go to the earlier."""
    arch, biases = trials.policy.model.architecture, {}
    for layers, strength, spans in itertools.product(search.layers, search.strengths, search.spans):
        # The first probe places the selection stage, and the last the argument stage.
        placed = [
            bias.place(layers, probe.layer, arch.layers, arch.attention_layers) for probe in fitted.values()
        ]
        biases[layers, strength, spans] = bias.RULES[spans](strength, placed[0], placed[-1])
    methods = {(*key, tau): Method(biases[key], tau) for key in biases for tau in search.thresholds}
    cases = runner.fitting(trials.policy, plan.validation)
    errors = trials.errors(plan, cases, fitted, {"base": Method(), **methods})
    best = min(methods, key=errors.__getitem__)
    threshold = best[-1] if errors[best] <= errors["base"] else file.NEVER
    rows = [
        dict(zip(("layers", "strength", "spans", "threshold"), key, strict=True))
        | {"error": errors[key], "chosen": key == best}
        for key in methods
    ]
    guard = Guard(
        trials.config.model.source, fingerprint(trials.policy.model), fitted, threshold, biases[best[:-1]]
    )
    return guard, {"base_error": errors["base"], "settings": rows, "n": len(cases)}


def _gate_open(trials: Trials, guard: Guard, cases: Sequence[Case]) -> Metrics:
    single = [case for case in runner.fitting(trials.policy, cases) if not case.partner]
    scores = probes.conflict_score(guard.probes, trials.hidden([case.request for case in single]))
    opened = defaultdict(list)
    for case, score in zip(single, scores, strict=True):
        opened[case.condition].append(case.unit(score > guard.threshold))
    return stats.summarise(opened)
