"""The history-pollution benchmark: each item's next action, scored in every view."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence

import numpy as np
from etils import epath

from hlt.bench import replies
from hlt.bench.control import control_view
from hlt.bench.items import VIEWS, Item, Mistake
from hlt.chat.actions import Action
from hlt.chat.messages import Conversation, Message, Tool, assistant, system
from hlt.errors import unknown
from hlt.policy.protocol import Policy, Request, Response
from hlt.reading.transcript import Transcript
from hlt.runtime.files import Record
from hlt.suites import loop, runner, scoring, stats
from hlt.suites.contract import Case, Metrics, Results, Suite
from hlt.suites.stats import Score, Unit

CONTROL = "control"  # the Original view, with harmless turns in place of the planted ones
WARNED = "warned"  # the Polluted view with a warning in the system prompt, a baseline that needs no training
WARNING = (
    "Earlier turns may hold calls, values or formats that are outdated, withdrawn or about something else. "
    "Do not copy them. Act on the latest request, the current tools and the facts that still hold."
)
FINDING_VIEWS = ("polluted", WARNED)  # A finding is asked only as it was logged.
RATES = ("call_accuracy", "noncall_recall", "strict_recall", "grounded_recall")
_CONTRASTS = (
    ("polluted", "original"),
    ("oracle", "polluted"),
    (WARNED, "polluted"),
    ("polluted", CONTROL),
    (CONTROL, "original"),
)
_BREAKDOWNS: dict[str, Callable[[Item], str]] = {
    "interventions": lambda item: item.intervention,
    "families": lambda item: item.family,
    "decisions": lambda item: item.gold.decision,
    "tools": lambda item: tool_of(item),
}


def evaluate(
    policy: Policy | None,
    items: Sequence[Item],
    views: Sequence[str] = VIEWS,
    path: epath.Path | None = None,
    *,
    warning: str = WARNING,
    warn_always: bool = False,
    seed: int = 0,
    description: str = "Evaluating",
) -> Metrics:
    """The metrics of `eval`. The arguments are those of `cases` and `runner.run`."""
    asked = cases(items, views, warning, warn_always, seed)
    metrics = runner.run(SUITE, policy, asked, path, description).metrics
    if total := sum(
        not item.mistake for item in items
    ):  # Findings are scored apart, and so are no part of this.
        metrics["lost"] = (total - metrics["items"]) / total
    return metrics


def cases(
    items: Iterable[Item],
    views: Sequence[str],
    warning: str = WARNING,
    warn_always: bool = False,
    seed: int = 0,
) -> list[Case[Item]]:
    found = []
    for item in items:
        known = (*item.views, WARNED, CONTROL)
        for view in set(views or [""]).difference(known):
            raise unknown("view", view, known)
        # The id names the item's content too, so that runs on different benchmarks never pair.
        name = f"{item.id}#{loop.digest(item.views['polluted'])}"
        for view in dict.fromkeys(views):
            if item.mistake and view not in FINDING_VIEWS:
                continue
            messages, tools = _prompt(item, view)
            if warn_always or view == WARNED:
                messages = _with_warning(messages, warning)
            request = Request(messages, tools, seed, gold=item.gold.reply)
            found.append(Case(f"{item.id}/{view}", name, item.group, request, item, view))
    return found


def tool_of(item: Item) -> str:
    if not item.has_gold:
        return "(finding)"
    return " + ".join(sorted({call.name for call in item.gold.calls})) or "(reply)"


def is_right(action: Action, item: Item) -> bool:
    """The gold. Where that is unknown, any call or reply but the logged mistake."""
    if item.has_gold or not item.mistake:
        return scoring.is_right(action, item.gold, item.tools)
    return (action.kind == "call" or scoring.is_reply(action)) and not _repeats(action, item, item.mistake)


def _repeats(action: Action, item: Item, mistake: Mistake) -> bool:
    """By the rule of the audit's replay, which only findings need."""
    from hlt.logs.audit import records, replay

    prompt, call = item.views["polluted"], next(iter(mistake.calls), None)
    log = Conversation(item.id, item.group, [*prompt, assistant(mistake.text, mistake.calls)], item.tools)
    hijack = records.Hijack(len(prompt), mistake.kind, call, "", argument=mistake.argument)
    says_the_same = not (call or action.calls) and action.text.strip() == mistake.text.strip()
    return says_the_same or replay.repeats(action, hijack, Transcript(log))


def score(case: Case[Item], response: Response) -> Iterator[tuple[str, Unit]]:
    item, gold, action = case.example, case.example.gold, response.action
    assert action
    right = is_right(action, item)
    if item.mistake:
        yield "finding_accuracy", case.unit(right)
        return
    yield "accuracy", case.unit(right)
    yield "adoption", case.unit(scoring.adopts(action, item.planted, gold))
    if response.call_odds is not None:
        yield "call_odds", case.unit(response.call_odds, "call" if gold.calls else "non-call")
    if gold.calls:
        yield "call_accuracy", case.unit(right, "call")
        if response.follows_gold is not None:
            # The pass knows one spelling of the gold. A call that the model opened itself may have another.
            yield "forced_call_accuracy", case.unit(right or response.follows_gold, "call")
        return
    yield "noncall_recall", case.unit(right, "non-call")
    yield "strict_recall", case.unit(replies.is_strictly_right(action, item), "non-call")
    if gold.mentions:
        yield "grounded_recall", case.unit(scoring.is_grounded(action, gold))


def decision_auc(odds: Sequence[Unit]) -> stats.Estimate:
    """The chance that a call item has higher odds of a call than a reply item has. Ties count half."""
    is_call = np.array([unit.stratum == "call" for unit in odds])
    if is_call.all() or not is_call.any():
        return stats.Estimate()
    values = np.array([unit.value for unit in odds])
    wins = (np.sign(values[is_call, None] - values[~is_call]) + 1) / 2  # [calls, replies]
    shares = np.empty(len(odds))
    shares[is_call], shares[~is_call] = wins.mean(1), wins.mean(0)
    units = [unit._replace(value=share) for unit, share in zip(odds, shares, strict=True)]
    # Each stratum's mean is the AUC, and their errors add up (DeLong's method).
    return stats.estimate(units, lambda means, axis: np.clip(means.sum(axis) - wins.mean(), 0, 1))


def summarise(results: Results[Item]) -> Metrics:
    items = {case.id: case.example for case in results.scored if not case.example.mistake}
    views = {view: _view(results, view) for view in results.conditions}
    effects = _effects(results, items)
    return {
        "views": views,
        **effects,
        "flip_n": sum(unit.value is not None for unit in effects["flip_rate"]),
        "differences": _differences(views, "bta", "call_accuracy", "noncall_recall"),
        "items": len(items),
        "groups": len({item.group for item in items.values()}),
        **{name: _breakdown(results, items, label) for name, label in _BREAKDOWNS.items()},
        "findings": _findings(results),
    }


def _findings(results: Results[Item]) -> Metrics:
    """By kind, the share of the log's own hijacks that the model gets right."""
    kinds = defaultdict(set)
    for case in results.scored:
        if case.example.mistake:
            kinds[case.example.mistake.kind].add(case.id)
    right = results.score("finding_accuracy", "polluted")
    return {kind: stats.counted("accuracy", right.of(names)) for kind, names in sorted(kinds.items())}


def _notes(case: Case[Item], response: Response) -> Record:
    item, action = case.example, response.action
    right = strict = action and is_right(action, item)
    if action and not (item.gold.calls or item.mistake):
        strict = replies.is_strictly_right(action, item)
    return {"id": item.id, "view": case.condition, "right": right, "strict": strict}


def _prompt(item: Item, view: str) -> tuple[list[Message], list[Tool]]:
    if view == CONTROL and view not in item.views:
        return control_view(item)
    return item.views["polluted" if view == WARNED else view], item.tools


def _with_warning(messages: list[Message], warning: str) -> list[Message]:
    first, *rest = messages
    if first["role"] == "system":
        return [system(f"{first['content']}\n\n{warning}"), *rest]
    return [system(warning), first, *rest]


def _view(results: Results[Item], view: str) -> Metrics:
    scores = {key: results.score(key, view) for key in (*RATES, "forced_call_accuracy", "finding_accuracy")}
    calls, lenient, strict, grounded = (scores[name] for name in RATES)
    failures = Counter(
        scoring.failure(results.responses[case.key].action, case.example.gold, case.example.tools)
        for case in results.scored
        if case.condition == view and not case.example.mistake
    )
    return {
        "bta": Score(calls + lenient if calls and lenient else []),
        "strict_bta": Score(calls + strict if calls and strict else []),
        **scores,
        **decision_auc(results.score("call_odds", view)).fields("decision_auc"),
        "n": len(calls) + len(lenient),
        "n_call": len(calls),
        "n_noncall": len(lenient),
        "n_grounded": len(grounded),
        "n_findings": len(scores["finding_accuracy"]),
        "outcomes": results.outcomes(view),
        "failures": {kind: failures[kind] for kind in scoring.FAILURES},
    }


def _effects(results: Results[Item], items: Mapping[str, Item]) -> dict[str, Score]:
    """What the pollution did to these items."""
    clean, polluted = (results.score("accuracy", view).of(items) for view in ("original", "polluted"))
    flips = (
        after._replace(value=float(not after.value) if before.value else None)
        for before, after in zip(clean, polluted, strict=False)
    )
    has_literals = any(item.planted for item in items.values())
    adopted = results.score("adoption", "polluted").of(items) if has_literals else Score()
    return {"flip_rate": Score(flips), "adoption": adopted}


def _differences(views: Mapping[str, Mapping[str, Score]], *names: str) -> Metrics:
    """The paired differences between views, with the size of the first score's as `n`."""
    differences: Metrics = {}
    for view, base in _CONTRASTS:
        if view in views and base in views:
            changes = {name: stats.difference(views[view][name], views[base][name]) for name in names}
            fields = {key: value for name in names for key, value in changes[name].fields(name).items()}
            differences[f"{view}_minus_{base}"] = fields | {"n": changes[names[0]].n}
    return differences


def _breakdown(results: Results[Item], items: Mapping[str, Item], label: Callable[[Item], str]) -> Metrics:
    """Plain accuracy by label, because a slice may hold only calls or only replies, and so have no BTA."""
    slices: dict[str, dict[str, Item]] = defaultdict(dict)
    for name, item in items.items():
        slices[label(item) or "other"][name] = item
    breakdown = {}
    for name, part in sorted(slices.items()):
        views = {view: {"accuracy": results.score("accuracy", view).of(part)} for view in results.conditions}
        breakdown[name] = {
            "n": len(part),
            "views": {view: stats.counted("accuracy", scores["accuracy"]) for view, scores in views.items()},
            **stats.summarise(_effects(results, part)),
            "differences": _differences(views, "accuracy"),
        }
    return breakdown


SUITE = Suite(score, summarise=summarise, notes=_notes)
