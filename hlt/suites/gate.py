"""The release gate: is a run shown to be no worse than a baseline, in calls and in replies?"""

import dataclasses
import math
from collections.abc import Collection, Mapping, Sequence

from hlt.errors import UserError
from hlt.suites import stats
from hlt.suites.compare import MOST_LOST, Scores
from hlt.suites.contract import Metrics
from hlt.suites.stats import Unit

PASS, WORSE, TOO_FEW, NO_EVIDENCE = "pass", "worse", "too few items", "no evidence"
# The halves of BTA are checked apart, because a model that calls less gains replies as it loses calls.
# Plain recall shows calls that nobody wanted, and strict recall shows replies that say the wrong thing.
CHECKS = {
    "clean_calls": "views.original.call_accuracy",
    "clean_replies": "views.original.noncall_recall",
    "clean_strict_replies": "views.original.strict_recall",
    "polluted_calls": "views.polluted.call_accuracy",
    "polluted_replies": "views.polluted.noncall_recall",
    "polluted_strict_replies": "views.polluted.strict_recall",
}
# A log has few findings or none, so their check can only hold a model back, when it shows it to be worse.
FINDINGS = "views.polluted.finding_accuracy"
# Half calls and half replies. At the default margin, so many pass a model that is as good as the baseline,
# and differs from it on one item in ten, more than four times in five. tests/suites/test_gate.py shows it.
ITEMS_NEEDED = 400
LEAST_SCORE = 0.05  # A model that gets less right could lose nothing, so the check would show nothing.
_GROWTH, _MOST_ITEMS = 1.05, 100_000


@dataclasses.dataclass(frozen=True)
class Side:
    """One of the two runs."""

    scores: Scores
    failed: Collection[str] = ()  # the ids of the units that it was asked for and did not answer


def decide(
    run: Side, baseline: Side, margins: Mapping[str, float], lost: float = 0.0, doubts: Sequence[str] = ()
) -> Metrics:
    """The verdict, with each check's.

    `lost` is the largest share of its items that either run left out. `doubts` say why the scores may not be
    believed, and any one of them holds the run back.
    """
    for name, score in CHECKS.items():
        if not 0 < margins[name] < 1:
            raise UserError(
                f"The margin of {name} is {margins[name]}. Give a fraction, such as 0.05 for 5 points."
            )
        if score not in run.scores or score not in baseline.scores:
            raise UserError(
                f"The gate needs {score} in both runs. Give `eval` workdirs with views=original,polluted."
            )
    checks = {name: _check(run, baseline, score, margins[name]) for name, score in CHECKS.items()}
    verdicts = {check["verdict"] for check in checks.values()} | {TOO_FEW if lost > MOST_LOST else PASS}
    findings = {}
    if run.scores.get(FINDINGS) and baseline.scores.get(FINDINGS):
        findings["findings"] = _check(run, baseline, FINDINGS, margins["findings"])
        if findings["findings"]["verdict"] == WORSE:
            verdicts.add(WORSE)
    verdict = NO_EVIDENCE if doubts else min(verdicts, key=(WORSE, NO_EVIDENCE, TOO_FEW, PASS).index)
    # More items from the same source hold calls and replies in the same proportion.
    items = checks["clean_calls"]["n"] + checks["clean_replies"]["n"]
    needed = [math.ceil(items * check["needed"] / check["n"]) for check in checks.values() if check["needed"]]
    return {
        "verdict": verdict,
        "doubts": list(doubts),
        "items": items,
        "items_needed": max(needed, default=None) if verdict == TOO_FEW else None,
        "most_lost": lost,
        "checks": checks | findings,
    }


def verdict_of(change: stats.Change, margin: float) -> str:
    """A pass rules out a loss of `margin`. Many items could do that for a loss of nearly as much, hence the half."""
    if change.value is None or change.interval is None:
        return TOO_FEW
    if change.interval[0] > -margin and change.value > -margin / 2:
        return PASS
    return WORSE if change.direction < 0 else TOO_FEW


def advice(held_out: int) -> str:
    """Whether so many test items will give a verdict."""
    need = f"The release gate needs about {ITEMS_NEEDED} test items, half calls and half replies"
    if held_out >= ITEMS_NEEDED:
        return f"{need}."
    if held_out < ITEMS_NEEDED // 10:
        return f"{need}. With {held_out:,}, it cannot pass even a model that answers alike. Use a larger log."
    return f"{need}. With {held_out:,}, it can pass only a model that is clearly better or answers alike."


def _check(run: Side, baseline: Side, score: str, margin: float) -> Metrics:
    after, before = stats.paired([run.scores[score], baseline.scores[score]])
    change = stats.difference(after, before)
    verdict = verdict_of(change, margin)
    needed = _needed(change, margin) if verdict == TOO_FEW else None
    # Requests do not fail at random, so a pass must hold even if every missing answer went against the run.
    unanswered = [unit for unit in baseline.scores[score] if unit.id in run.failed]
    unmatched = [unit for unit in run.scores[score] if unit.id in baseline.failed]
    if verdict == PASS and (unanswered or unmatched):
        worst = stats.difference(
            after + _valued(unanswered, 0) + unmatched, before + unanswered + _valued(unmatched, 1)
        )
        verdict = PASS if verdict_of(worst, margin) == PASS else TOO_FEW
    scores = stats.summarise({"baseline": before, "run": after})
    if verdict != WORSE and after and scores["run"] < LEAST_SCORE:
        verdict = NO_EVIDENCE
    return {
        "verdict": verdict,
        **scores,
        **change.fields("difference"),
        "margin": margin,
        "n": change.n,
        "failed": len(unanswered) + len(unmatched),
        "needed": needed,
    }


def _valued(units: Sequence[Unit], value: float) -> list[Unit]:
    return [unit._replace(value=value) for unit in units]


def _needed(change: stats.Change, margin: float) -> int | None:
    """How many items would give a verdict, if they went as these did."""
    factor = _GROWTH
    while 0 < change.n * factor < _MOST_ITEMS:
        if verdict_of(change.enlarged(factor), margin) != TOO_FEW:
            return math.ceil(change.n * factor)
        factor *= _GROWTH
    return None
