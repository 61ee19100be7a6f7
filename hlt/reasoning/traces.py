"""Whether a model needs its earlier reasoning, and whether planted history costs it tasks."""

import itertools
import math
from collections import Counter
from collections.abc import Callable, Iterator, Sequence

from hlt.chat.messages import Call
from hlt.reasoning.episodes import Episode, Playthrough
from hlt.reasoning.settings import DELETED, DOSES, KEPT, POLLUTED
from hlt.runtime.files import Record
from hlt.suites import scoring, stats
from hlt.suites.contract import Case, Metrics, Results
from hlt.suites.stats import Unit

_POWER = (1.96 + 0.84) / 1.96  # An interval must be this much narrower than a gap to show it 80% of the time.
_LONGER_SHARE = 0.9  # Keeping the reasoning must lengthen at least this share of the compared prompts.


def notes(case: Case[Episode], playthrough: Playthrough) -> Record:
    return {"task": case.example.task.id, "seed": case.example.seed, "arm": case.condition}


def score(case: Case[Episode], playthrough: Playthrough) -> Iterator[tuple[str, Unit]]:
    yield "success", case.unit(playthrough.success)
    yield "repeated_calls", case.unit(_repeats([Call(**call) for turn in playthrough.calls for call in turn]))


def summarise(results: Results[Episode], arms: Sequence[str], margin: float) -> Metrics:
    success = {arm: results.score("success", arm) for arm in arms}
    others = [arm for arm in arms if arm != KEPT] if KEPT in arms else []
    losses = {arm: stats.difference(success[KEPT], success[arm]) for arm in others}
    tasks = {case.example.task.id: case.example.task for case in results.scored}.values()
    repeating = sum(_repeats([call for turn in task.turns for call in turn.gold]) for task in tasks)
    metrics: Metrics = {
        "arms": {arm: _arm(results, arm) for arm in arms},
        "differences": {f"kept_minus_{arm}": d.fields("success") | {"n": d.n} for arm, d in losses.items()},
        "dose_curve": [
            {"dose": dose, "arm": arm} | stats.estimate(success[arm]).fields("success")
            for arm, dose in DOSES.items()
            if arm in arms
        ],
        "tasks": len(tasks),
        "seeds": len({case.example.seed for case in results.cases}),
        "ground_truth_repeated_calls": repeating / len(tasks),
    }
    if DELETED in losses:
        check = _reasoning_check(_playthroughs(results, KEPT), _playthroughs(results, DELETED))
        screen = _screen(losses[DELETED], stats.estimate(success[KEPT]).value or 0, check, margin, len(tasks))
        metrics |= {"reasoning_check": check, "screen": screen}
    if POLLUTED in losses:
        metrics["pollution"] = _pollution(results)
    return metrics


def verdict(loss: stats.Change, margin: float, tasks: int) -> Metrics:
    """The paper's screen and the three-way verdict, for `loss` = kept less deleted."""
    assert loss.value is not None and loss.interval is not None
    low, high = loss.interval
    name = "inconclusive"
    if low > margin and loss.direction > 0:
        name = "sensitive"
    elif high < margin:
        name = "tolerant"
    needed = None
    if name == "inconclusive" and not math.isclose(loss.value, margin):
        reach = loss.value - low if loss.value > margin else high - loss.value
        needed = math.ceil(tasks * (_POWER * reach / (loss.value - margin)) ** 2)
        if low > margin:  # Only the exact test is still undecided.
            needed = tasks * next(times for times in itertools.count(2) if loss.enlarged(times).direction)
    return {"paper": "keep" if low > margin else "delete", "verdict": name, "tasks_needed": needed}


def _repeats(calls: Sequence[Call]) -> bool:
    return any(scoring.calls_equal([a], [b]) for a, b in itertools.combinations(calls, 2))


def _playthroughs(results: Results[Episode], arm: str) -> list[Playthrough]:
    return [results.responses[case.key] for case in results.scored if case.condition == arm]


def _success_by(
    results: Results[Episode], arm: str, label: Callable[[Episode], str]
) -> dict[str, list[Unit]]:
    labels = {case.id: label(case.example) for case in results.scored if case.condition == arm}
    success = results.score("success", arm)
    return {name: [u for u in success if labels[u.id] == name] for name in sorted(set(labels.values()))}


def _arm(results: Results[Episode], arm: str) -> Metrics:
    played = _playthroughs(results, arm)
    categories = _success_by(results, arm, lambda episode: episode.task.category)
    seeds = _success_by(results, arm, lambda episode: str(episode.seed))
    return {
        "success": results.score("success", arm),
        "repeated_calls": results.score("repeated_calls", arm),
        "n": len(played),
        "categories": {name: stats.counted("success", units) for name, units in categories.items()},
        "seeds": {name: stats.counted("success", units) for name, units in seeds.items()},
        "outcomes": dict(Counter(playthrough.outcome for playthrough in played)),
        "steps": dict(Counter(step["kind"] for playthrough in played for step in playthrough.steps)),
    }


def _reasoning_check(kept: Sequence[Playthrough], deleted: Sequence[Playthrough]) -> Metrics:
    """Compares the arms' prompt tokens at the first deletion, where nothing else differs between them."""
    counts = []
    for whole, cut in zip(kept, deleted, strict=True):
        steps = zip(whole.steps, cut.steps, strict=False)
        if first := next(((a, b) for a, b in steps if b["reasoning_deleted"]), None):
            a, b = first
            if whole.messages[: a["messages"]] == cut.messages[: b["messages"]]:
                counts.append((a["prompt_tokens"], b["prompt_tokens"]))
    return {
        "writes_reasoning": any("reasoning_content" in m for whole in kept for m in whole.messages),
        "compared": len(counts),
        "tokens_reported": any(a for a, _ in counts),
        "kept_longer": sum(a > b for a, b in counts),
    }


def _screen(loss: stats.Change, kept: float, check: Record, margin: float, tasks: int) -> Metrics:
    if not check["writes_reasoning"]:
        note = "The model wrote no reasoning, so there was none to delete."
    elif not check["compared"]:
        note = "No episode carried reasoning into a later turn, so none was deleted."
    elif not check["tokens_reported"]:
        note = "The server reports no prompt tokens, so nothing shows that the arms differ."
    elif check["kept_longer"] < _LONGER_SHARE * check["compared"]:
        note = (
            f"Keeping the reasoning lengthened only {check['kept_longer']} of {check['compared']} prompts, "
            "so the server or its chat template strips it. Serve the model with a template that keeps it."
        )
    else:
        note = "Success is within the margin even with reasoning, so there is little to lose."
        return verdict(loss, margin, tasks) | {"margin": margin, "note": note if kept <= margin else ""}
    return {"paper": None, "verdict": None, "tasks_needed": None, "margin": margin, "note": note}


def _pollution(results: Results[Episode]) -> Metrics:
    clean = results.score("success", KEPT)
    passed = {unit.id for unit in clean if unit.value}

    def summary(polluted: Sequence[Unit]) -> Metrics:
        scores = {
            "clean": clean.of({unit.id for unit in polluted}),
            "polluted": polluted,
            "flip_rate": [unit._replace(value=not unit.value) for unit in polluted if unit.id in passed],
        }
        loss = stats.difference(clean, polluted)
        return stats.summarise(scores) | loss.fields("loss") | {"n": len(polluted)}

    parts = _success_by(results, POLLUTED, lambda episode: episode.intervention)
    overall = summary(results.score("success", POLLUTED))
    by_name = {name: summary(units) for name, units in parts.items()}
    return overall | {"no_fit": len(clean) - overall["n"], "interventions": by_name}
