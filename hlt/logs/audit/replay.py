"""Replays the findings of an audit with and without their suspect turns, to see if the history is the cause."""

import dataclasses
from collections import Counter
from collections.abc import Iterator

from etils import epath

from hlt.chat.actions import Action
from hlt.chat.messages import assistant, number_calls
from hlt.logs.audit.claims import false_claims
from hlt.logs.audit.records import Finding, Hijack
from hlt.policy.protocol import Policy, Request, Response
from hlt.reading import values_in
from hlt.reading.transcript import Transcript
from hlt.suites import runner, stats
from hlt.suites.contract import Case, Metrics, Results, Suite
from hlt.suites.scoring import calls_equal

OUTCOMES = {
    "history": "The model errs with the suspect turns, and not without them",
    "elsewhere": "It errs without them too",
    "untested": "It errs, and no earlier turn is suspected",
    "not_repeated": "It does not repeat the mistake",
}


def run(policy: Policy | None, found: list[Finding], path: epath.Path, seed: int) -> tuple[Metrics, Metrics]:
    """The replay's metrics, and one of `OUTCOMES` for each finding, by its number."""
    suite = Suite(_score, summarise=_summarise)
    cases = [case for finding in found for case in _cases(finding, seed)]
    metrics = runner.run(suite, policy, cases, path, "Replaying").metrics
    return metrics, metrics.pop("by_finding")


def repeats(action: Action, hijack: Hijack, log: Transcript) -> bool:
    """Whether an action has the fault of the logged one. Its other arguments may differ."""
    if (logged := hijack.call) is None:
        messages = [*log.messages[: hijack.turn], assistant(action.text)]
        replayed = Transcript(dataclasses.replace(log.conversation, messages=messages), log.conventions)
        return not action.calls and any(claim.turn == hijack.turn for claim in false_claims(replayed))
    same_tool = [call for call in action.calls if call.name == logged.name]
    if key := hijack.argument:
        return any(values_in(call.arguments, key) == values_in(logged.arguments, key) for call in same_tool)
    if hijack.kind in ("repeated_failure", "repeated_write"):
        return any(calls_equal([call], [logged], log.conversation.tools) for call in same_tool)
    return bool(same_tool)


def _cases(finding: Finding, seed: int) -> Iterator[Case[Finding]]:
    log, turn, name = finding.transcript, finding.hijack.turn, str(finding.number)
    cut = next(finding.hijack.suspects(log), ())
    kept = number_calls([message for at, message in enumerate(log.messages[:turn]) if at not in cut])
    for condition, messages in {"with": log.messages[:turn], "without": kept if cut else []}.items():
        request = Request(messages, log.conversation.tools_at(turn), seed) if messages else None
        yield Case(f"{name}/{condition}", name, log.conversation.id, request, finding, condition)


def _score(case: Case[Finding], response: Response) -> Iterator[tuple[str, stats.Unit]]:
    action, finding = response.action, case.example
    yield "repeats", case.unit(action is not None and repeats(action, finding.hijack, finding.transcript))


def _summarise(results: Results[Finding]) -> Metrics:
    logged, without = results.score("repeats", "with"), results.score("repeats", "without")
    causes = {unit.id: "elsewhere" if unit.value else "history" for unit in without}
    found = {unit.id: causes.get(unit.id, "untested") if unit.value else "not_repeated" for unit in logged}
    counts = Counter(found.values())
    summary = {"n": len(found), "outcomes": {name: counts[name] for name in OUTCOMES}, "by_finding": found}
    if without:
        summary |= {"paired": len(without), "with": logged.of(causes), "without": without}
        summary |= stats.difference(logged.of(causes), without).fields("difference")
    return summary
