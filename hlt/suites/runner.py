"""Runs any suite: `predict` needs a model, and `evaluate` only its responses."""

import dataclasses
import importlib
import importlib.util
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

from etils import epath

from hlt import console
from hlt.errors import UserError
from hlt.policy.endpoint import EndpointPolicy
from hlt.policy.protocol import Policy
from hlt.runtime import files
from hlt.runtime.workdir import flatten
from hlt.suites import compare, loop, recheck, stats
from hlt.suites.contract import Case, Metrics, Results, Suite
from hlt.suites.stats import Score

Responses = Mapping[str, Any]  # by the key of their case


@dataclasses.dataclass(frozen=True)
class Evaluation:
    metrics: Metrics
    scores: dict[str, Score]  # by their dotted paths in the metrics


def find(name: str) -> Suite | None:
    """The suite in `hlt/suites/NAME.py`, if it can run from a config alone."""
    if not (name.isidentifier() and importlib.util.find_spec(f"hlt.suites.{name}")):
        return None
    suite = getattr(importlib.import_module(f"hlt.suites.{name}"), "SUITE", None)
    return suite if suite and suite.cases else None


def run(
    suite: Suite,
    policy: Policy | None,
    cases: Sequence[Case],
    path: epath.Path | None = None,
    description: str = "Evaluating",
) -> Evaluation:
    """Predictions go to `path`, and scores beside it. With no policy, the stored predictions are scored."""
    evaluation = evaluate(suite, cases, predict(suite, policy, cases, path, description))
    if path:
        compare.write_scores(path.parent, evaluation.scores)
    return evaluation


def predict(
    suite: Suite, policy: Policy | None, cases: Sequence[Case], path: epath.Path | None, description: str
) -> Responses:
    by_key = {case.key: case for case in cases}
    if not cases:
        raise UserError("There are no items to evaluate. Check data.source and data.split.")
    if len(by_key) < len(cases):
        raise UserError("Two items have the same id. Give each its own.")
    requests = {case.key: case.request for case in cases if case.request}
    if path and isinstance(policy, EndpointPolicy) and suite.solver is loop.NEXT_ACTION:
        recheck.set_aside_if_changed(policy, requests, path)
    return loop.predict(
        policy,
        requests,
        path,
        description,
        pairs={case.key: case.pairing for case in cases},
        notes=lambda key, response: suite.notes(by_key[key], response),
        solver=suite.solver,
    )


def score(suite: Suite, cases: Sequence[Case], responses: Responses) -> Results:
    """An example counts only if all its cases were answered, so that every condition has the same examples."""
    asked = [case for case in cases if case.request]
    lost = {case.pairing for case in asked if case.key not in responses or responses[case.key].error}
    scored = [case for case in asked if case.pairing not in lost]
    units: dict[tuple[str, str], Score] = defaultdict(Score)
    for case in scored:
        for name, unit in suite.score(case, responses[case.key]):
            units[case.condition, name].append(unit)
    return Results(cases, responses, scored, dict(units))


def evaluate(suite: Suite, cases: Sequence[Case], responses: Responses) -> Evaluation:
    """The suite's metrics, with counts of the examples that were left out."""
    results = score(suite, cases, responses)
    asked = [case for case in cases if case.request]
    total = len({case.pairing for case in asked})
    too_long = {case.pairing for case in asked if case.key not in responses}
    errors = {
        c.pairing: responses[c.key].error for c in asked if c.key in responses and responses[c.key].error
    }
    error = next(reversed(errors.values()), "")
    if not results.scored:
        cause = error or f"All {total} items are too long for the model. Raise model.max_prompt_tokens."
        raise UserError(f"Nothing can be scored. {cause}")
    if too_long:
        console.warn(f"Skipped {len(too_long)} of {total} items with a prompt over model.max_prompt_tokens.")
    if errors:
        console.warn(f"{len(errors)} of {total} items failed and are not scored; a rerun asks again. {error}")
    lost = len(too_long | errors.keys()) / total
    summary = suite.summarise(results) | {"skipped_long": len(too_long), "errors": len(errors), "lost": lost}
    scores = {path: value for path, value in flatten(summary).items() if isinstance(value, Score)}
    return Evaluation(_estimated(summary), scores)


def _estimated(summary: Metrics) -> Metrics:
    """A suite's summary, with each `Score` replaced by its estimate."""
    metrics: Metrics = {}
    for name, value in summary.items():
        if isinstance(value, Score):
            metrics |= stats.estimate(value).fields(name)
        else:
            metrics[name] = _estimated(value) if isinstance(value, dict) else value
    return metrics


def record(suite: Suite, cases: Sequence[Case], responses: Responses, folder: epath.Path) -> Evaluation:
    """Leaves in `folder` what `run` would have, for responses that were made elsewhere."""
    folder.mkdir(parents=True, exist_ok=True)
    lines = []
    for case in cases:
        response, prompt = responses.get(case.key), suite.solver.digest(case.request)
        notes = suite.notes(case, response) if response else {}
        lines.append(loop.line_of(case.key, prompt, response, notes))
    files.write_records(folder / loop.PREDICTIONS_FILE, lines)
    evaluation = evaluate(suite, cases, responses)
    compare.write_scores(folder, evaluation.scores)
    return evaluation


def fitting(policy: Policy, cases: Sequence[Case]) -> list[Case]:
    """The cases that `predict` would not skip."""
    too_long = {case.pairing for case in cases if not policy.fits(case.request)}
    if all(case.pairing in too_long for case in cases):
        raise UserError("Every prompt of a split is too long for the model. Raise model.max_prompt_tokens.")
    return [case for case in cases if case.pairing not in too_long]
