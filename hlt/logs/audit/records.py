"""What a finding is, which turns are to blame for it, and how it is recorded."""

import dataclasses
from collections.abc import Iterator
from typing import Any

from hlt.chat.messages import Call, Source, to_json
from hlt.reading import spell, values_in
from hlt.reading.quantities import Mention
from hlt.reading.slots import slots_of
from hlt.reading.transcript import Transcript

_QUOTED = 300  # characters of a turn that a finding quotes
_REACH = 6  # user turns before a copied value in which it may have come up too
KINDS = {
    "stale_value": "used a value that the user or a result had replaced, or another entity's",
    "stale_interface": "copied a tool name, argument name or format that is not on offer",
    "repeated_failure": "repeated a call that had just failed",
    "repeated_write": "repeated, unasked, an action that had already worked",
    "claimed_action": "said that it had acted, or acted out a call in text, and made no call",
    "false_success": "reported success after its call had failed or been taken back",
    "disowned": "made a call that the user then objected to, or had undone",
}


@dataclasses.dataclass(frozen=True)
class Hijack:
    """Turns are indices into the conversation's messages."""

    turn: int
    kind: str
    call: Call | None  # None where the fault is in the turn's text.
    reason: str
    source: int | None = None  # The earlier turn that the agent copied from, or the call that it misreported.
    overruled_by: int | None = None  # The turn that shows the agent to be wrong.
    argument: str = ""  # The argument at fault, if one is.
    correction: Mention | None = None  # The value that the user, or a result, had given instead.
    is_sure: bool = True  # If not, the turn is kept out of the gold, but is no finding.

    @property
    def old_values(self) -> list[str]:
        """What the call passed as the argument at fault."""
        return list(map(spell, values_in(self.call.arguments, self.argument))) if self.call else []

    def suspects(self, log: Transcript) -> Iterator[list[int]]:
        """Sets of turns to blame, the fullest first."""
        if self.source is None or log.role(self.source) == "system":
            return
        asked, sources = log.exchange(self.turn).start, {self.source}
        if self.kind == "stale_value" and self.call:
            slot = next(slot for slot in slots_of(log, self.call) if slot.key == self.argument)
            sources.update(filter(slot.is_in, range(log.reach(self.source + 1, _REACH), self.source)))
        exchanges = {turn for source in sources for turn in log.exchange(source) if turn >= log.start}
        if max(exchanges) < min(asked, self.overruled_by or asked):
            yield sorted(exchanges)
        steps = log.steps_in(min(exchanges), min(max(exchanges) + 1, self.turn))
        if callers := {step.turn for step in steps if sources & {step.turn, step.result_turn}}:
            yield sorted(callers | {step.result_turn for step in steps if step.turn in callers})


@dataclasses.dataclass(frozen=True)
class Finding:
    number: int  # Counts the findings in the order of the log, from 1.
    transcript: Transcript
    hijack: Hijack

    def to_record(self) -> dict[str, Any]:
        hijack, success = self.hijack, self.transcript.conversation.success
        evidence = {
            "reason": hijack.reason,
            "argument": hijack.argument or None,
            "came_from": self._quote(hijack.source),
            "overruled_by": self._quote(hijack.overruled_by),
        }
        run = {"id": str(self.number), **vars(self.source_of(hijack.turn)), "success": success}
        return run | {"kind": hijack.kind, "call": hijack.call and vars(hijack.call), "evidence": evidence}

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
