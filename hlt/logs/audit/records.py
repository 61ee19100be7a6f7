"""Audits a stream of conversations: the findings as records, and the counts that make rates of them."""

import dataclasses
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Any

from hlt.chat.messages import Conversation, Source, to_json
from hlt.logs.audit.conventions import Conventions
from hlt.logs.audit.findings import KINDS, Hijack, find_hijacks
from hlt.logs.audit.transcript import Transcript

FINDINGS_FILE = "findings.jsonl"
_QUOTED = 300  # characters of a turn that a finding quotes


@dataclasses.dataclass(frozen=True)
class Finding:
    number: int  # Its line in findings.jsonl, from 1.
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
        return vars(self.source) | {"kind": hijack.kind, "call": call, "evidence": evidence}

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


@dataclasses.dataclass
class AuditCounts:
    conversations: int = 0
    hijacked: int = 0  # conversations with a finding
    findings: Counter[str] = dataclasses.field(default_factory=Counter)  # by kind
    hijacked_by_kind: Counter[str] = dataclasses.field(default_factory=Counter)
    calls: Counter[str] = dataclasses.field(default_factory=Counter)  # by tool
    flagged_calls: Counter[str] = dataclasses.field(default_factory=Counter)
    failed_calls: Counter[str] = dataclasses.field(default_factory=Counter)

    def metrics(self) -> dict[str, Any]:
        by_kind = {
            kind: {"findings": self.findings[kind], "conversations": self.hijacked_by_kind[kind]}
            | _rate(self.hijacked_by_kind[kind], self.conversations)
            for kind in KINDS
        }
        by_tool = {
            tool: {"calls": calls, "failed": self.failed_calls[tool], "findings": self.flagged_calls[tool]}
            | _rate(self.flagged_calls[tool], calls)
            for tool, calls in sorted(
                self.calls.items(), key=lambda entry: (-self.flagged_calls[entry[0]], entry[0])
            )
        }
        totals = {"conversations": self.conversations, "calls": self.calls.total()}
        totals |= {"findings": self.findings.total(), "hijacked": self.hijacked}
        return totals | _rate(self.hijacked, self.conversations) | {"by_kind": by_kind, "by_tool": by_tool}


def audit(
    conversations: Iterable[Conversation], conventions: Conventions, counts: AuditCounts
) -> Iterator[Finding]:
    """Yields the findings in the order of the log, and holds one conversation at a time."""
    for conversation in conversations:
        transcript = Transcript(conversation, conventions)
        hijacks = find_hijacks(transcript)
        counts.conversations += 1
        counts.hijacked += bool(hijacks)
        counts.hijacked_by_kind.update({hijack.kind for hijack in hijacks})
        counts.calls.update(step.call.name for step in transcript.steps)
        counts.failed_calls.update(step.call.name for step in transcript.steps if step.failed)
        counts.flagged_calls.update(hijack.call.name for hijack in hijacks if hijack.call)
        for hijack in hijacks:
            counts.findings[hijack.kind] += 1
            yield Finding(counts.findings.total(), transcript, hijack)


def _rate(count: int, total: int) -> dict[str, Any]:
    """A share with Wilson's interval, which needs only the counts, where the suites' bootstrap needs every unit."""
    share, spread = count / total, 1.96**2 / total
    centre = (share + spread / 2) / (1 + spread)
    margin = (spread * share * (1 - share) + spread**2 / 4) ** 0.5 / (1 + spread)
    return {"rate": share, "rate_interval": [max(centre - margin, 0.0), min(centre + margin, 1.0)]}
