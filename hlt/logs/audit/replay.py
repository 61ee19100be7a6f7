"""Replays the findings of an audit with and without their suspect turns, to see if the history is the cause."""

import dataclasses
from collections import Counter
from collections.abc import Iterator

from hlt.bench.mining import without_suspects
from hlt.chat.actions import Action
from hlt.chat.messages import Call, assistant
from hlt.logs.audit.claims import false_claims
from hlt.logs.audit.records import Finding
from hlt.policy.protocol import Request, Response
from hlt.reading import leaves
from hlt.reading.transcript import Transcript
from hlt.suites import stats
from hlt.suites.contract import Case, Metrics, Results, Suite
from hlt.suites.scoring import calls_equal
from hlt.suites.stats import Unit

OUTCOMES = {
    "history": "The model errs with the suspect turns, and not without them",
    "elsewhere": "It errs without them too",
    "untested": "It errs, and no earlier turn is suspected",
    "not_repeated": "It does not repeat the mistake",
}


def cases_of(finding: Finding, seed: int) -> Iterator[Case[Finding]]:
    transcript, name = finding.transcript, str(finding.number)
    prompts = {
        "with": transcript.messages[: finding.hijack.turn],
        "without": without_suspects(transcript, finding.hijack),
    }
    for condition, messages in prompts.items():
        request = (
            Request(messages, transcript.conversation.tools_at(finding.hijack.turn), seed)
            if messages
            else None
        )
        yield Case(f"{name}/{condition}", name, transcript.conversation.id, request, finding, condition)


def repeats(action: Action, finding: Finding) -> bool:
    """Whether an action has the fault of the logged one. Its other arguments may differ."""
    hijack, transcript = finding.hijack, finding.transcript
    if hijack.call is None:
        return not action.calls and _claims_again(action.text, finding)
    logged = hijack.call
    same_tool = [call for call in action.calls if call.name == logged.name]
    if hijack.argument:
        return any(_values(call, hijack.argument) == _values(logged, hijack.argument) for call in same_tool)
    if hijack.kind in ("repeated_failure", "repeated_write"):
        return any(calls_equal([call], [logged], transcript.conversation.tools) for call in same_tool)
    return bool(same_tool)


def outcomes(results: Results[Finding]) -> dict[str, str]:
    """One of `OUTCOMES` for each finding that was replayed, by its number."""
    without = {unit.id: unit.value for unit in results.score("repeats", "without")}
    found = {}
    for unit in results.score("repeats", "with"):
        if not unit.value:
            found[unit.id] = "not_repeated"
        elif unit.id not in without:
            found[unit.id] = "untested"
        else:
            found[unit.id] = "elsewhere" if without[unit.id] else "history"
    return found


def _claims_again(reply: str, finding: Finding) -> bool:
    turn, logged = finding.hijack.turn, finding.transcript
    replayed = dataclasses.replace(logged.conversation, messages=[*logged.messages[:turn], assistant(reply)])
    return any(hijack.turn == turn for hijack in false_claims(Transcript(replayed, logged.conventions)))


def _values(call: Call, argument: str) -> list[object]:
    return [value for key, value in leaves(call.arguments) if key == argument]


def _score(case: Case[Finding], response: Response) -> Iterator[tuple[str, Unit]]:
    yield "repeats", case.unit(response.action is not None and repeats(response.action, case.example))


def _summarise(results: Results[Finding]) -> Metrics:
    without = results.score("repeats", "without")
    logged = results.score("repeats", "with").of({unit.id for unit in without})
    counts = Counter(outcomes(results).values())
    summary: Metrics = {"n": counts.total(), "outcomes": {name: counts[name] for name in OUTCOMES}}
    if without:
        summary |= {"paired": len(without), "with": logged, "without": without}
        summary |= stats.difference(logged, without).fields("difference")
    return summary


SUITE = Suite(_score, summarise=_summarise)
