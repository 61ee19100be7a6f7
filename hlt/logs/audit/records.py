"""Audits a stream of conversations: the findings as records, and the counts that make rates of them."""

import dataclasses
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Any

from hlt.chat.messages import Conversation, Source, to_json
from hlt.logs.audit.findings import KINDS, Hijack, find_hijacks
from hlt.reading.conventions import Conventions
from hlt.reading.transcript import Transcript

FINDINGS_FILE = "findings.jsonl"
_QUOTED = 300  # characters of a turn that a finding quotes


@dataclasses.dataclass(frozen=True)
class Finding:
    number: int  # Counts the findings in the order of the log, from 1.
    transcript: Transcript
    hijack: Hijack

    @property
    def source(self) -> Source:
        return self.source_of(self.hijack.turn)

    def to_record(self) -> dict[str, Any]:
        hijack = self.hijack
        evidence = {
            "reason": hijack.reason,
            "argument": hijack.argument or None,
            "came_from": self._quote(hijack.source),
            "overruled_by": self._quote(hijack.overruled_by),
        }
        call = hijack.call and vars(hijack.call)
        run = {"id": str(self.number), **vars(self.source), "success": self.transcript.conversation.success}
        return run | {"kind": hijack.kind, "call": call, "evidence": evidence}

    def source_of(self, turn: int) -> Source:
        conversation = self.transcript.conversation
        return conversation.source_of(turn) or Source(conversation.id, 0, turn)

    def _quote(self, turn: int | None) -> dict[str, Any] | None:
        if turn is None:
            return None
        message = self.transcript.messages[turn]
        calls = [to_json(vars(step.call)) for step in self.transcript.steps_in(turn, turn + 1)]
        text = " ".join(filter(None, [*calls, message["content"]]))
        return {"message": self.source_of(turn).message, "role": message["role"], "text": text[:_QUOTED]}


class AuditCounts:
    """What the rates are made of. Runs are counted by their own `success`, which is None where the log has none."""

    def __init__(self) -> None:
        self.runs, self.hijacked = Counter[bool | None](), Counter[bool | None]()
        self.findings, self.runs_with, self.failed_runs_with = (
            Counter[str](),
            Counter[str](),
            Counter[str](),
        )  # by kind
        self.calls, self.flagged_calls, self.failed_calls = (
            Counter[str](),
            Counter[str](),
            Counter[str](),
        )  # by tool

    def add(self, transcript: Transcript, hijacks: list[Hijack]) -> None:
        success, kinds = transcript.conversation.success, {hijack.kind for hijack in hijacks}
        self.runs[success] += 1
        self.hijacked[success] += bool(hijacks)
        self.findings.update(hijack.kind for hijack in hijacks)
        self.runs_with.update(kinds)
        self.failed_runs_with.update(kinds if success is False else ())
        self.calls.update(step.call.name for step in transcript.steps)
        self.failed_calls.update(step.call.name for step in transcript.steps if step.failed)
        self.flagged_calls.update(hijack.call.name for hijack in hijacks if hijack.call)

    def metrics(self) -> dict[str, Any]:
        total, hijacked = self.runs.total(), self.hijacked.total()
        by_kind = {
            kind: {"findings": self.findings[kind], "conversations": self.runs_with[kind]}
            | {"failed_runs": self.failed_runs_with[kind], **_rate(self.runs_with[kind], total)}
            for kind in sorted(KINDS, key=lambda kind: -self.failed_runs_with[kind])
        }
        by_tool = {
            tool: {
                "calls": self.calls[tool],
                "failed": self.failed_calls[tool],
                "findings": self.flagged_calls[tool],
            }
            | _rate(self.flagged_calls[tool], self.calls[tool])
            for tool in sorted(self.calls, key=lambda tool: (-self.flagged_calls[tool], tool))
        }
        by_outcome = {
            name: {"conversations": self.runs[success], "hijacked": self.hijacked[success]}
            | _rate(self.hijacked[success], self.runs[success])
            for name, success in (("failed", False), ("succeeded", True))
            if self.runs[success]
        }
        totals = {"conversations": total, "calls": self.calls.total(), "findings": self.findings.total()}
        tables = {"by_kind": by_kind, "by_tool": by_tool, "by_outcome": by_outcome}
        return totals | {"hijacked": hijacked} | _rate(hijacked, total) | tables


def audit(
    conversations: Iterable[Conversation], conventions: Conventions, counts: AuditCounts
) -> Iterator[Finding]:
    """Yields the findings in the order of the log, and holds one conversation at a time."""
    for conversation in conversations:
        transcript = Transcript(conversation, conventions)
        hijacks, before = find_hijacks(transcript), counts.findings.total()
        counts.add(transcript, hijacks)
        yield from (Finding(number, transcript, hijack) for number, hijack in enumerate(hijacks, before + 1))


def _rate(count: int, total: int) -> dict[str, Any]:
    """A share with Wilson's interval, which needs only the counts, where the suites' bootstrap needs every unit."""
    share, spread = count / total, 1.96**2 / total
    centre = (share + spread / 2) / (1 + spread)
    margin = (spread * share * (1 - share) + spread**2 / 4) ** 0.5 / (1 + spread)
    return {"rate": share, "rate_interval": [max(centre - margin, 0.0), min(centre + margin, 1.0)]}
