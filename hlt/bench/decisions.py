"""Finds the assistant turns of a conversation that can be trusted as gold."""

import dataclasses
import functools
import hashlib
import json
from collections import Counter
from collections.abc import Iterator
from typing import Any

from hlt import reading
from hlt.bench.gold import Unfit, call_gold, check_arguments, reply_gold
from hlt.bench.items import Gold
from hlt.chat.messages import Conversation, Message, Source, Tool
from hlt.logs.audit.findings import Hijack, find_hijacks
from hlt.reading import Step, leaves, spell
from hlt.reading.conventions import Conventions
from hlt.reading.transcript import Transcript

__all__ = ["Decision", "Unfit", "find_decisions"]

_CORRECTED_WITHIN = 12  # messages after a hijacked turn


@dataclasses.dataclass(frozen=True)
class Decision:
    """One assistant turn, with all that came before it. Its parts are cut out only when they are asked for."""

    id: str  # a digest of the content up to and including the logged turn
    transcript: Transcript
    turn: int  # the index of the assistant turn
    gold: Gold
    hijack: Hijack | None = None  # what went wrong in the logged turn, if the gold is the later, right call
    gold_turn: int | None = None  # the index of that later call

    @property
    def corrected(self) -> bool:
        return self.hijack is not None

    @property
    def source(self) -> Source | None:
        """Where the gold is in the log."""
        return self.transcript.conversation.source_of(self.gold_turn or self.turn)

    @property
    def tools(self) -> list[Tool]:
        return self.transcript.conversation.tools_at(self.turn)

    @property
    def steps(self) -> list[Step]:
        """Of the whole conversation, later ones too, as examples of its values and results."""
        return self.transcript.steps

    @property
    def asked(self) -> int:
        """The index of the last user message."""
        return self.transcript.exchange(self.turn - 1).start

    @property
    def original(self) -> list[Message]:
        return self.transcript.messages[: self.turn]

    @property
    def policy(self) -> list[Message]:
        """The leading system messages."""
        return self.transcript.messages[: self.transcript.start]

    @functools.cached_property
    def history(self) -> list[Message]:
        return self.transcript.messages[self.transcript.start : self.asked]

    @functools.cached_property
    def request(self) -> list[Message]:
        """The last user message and all that follows it."""
        return self.transcript.messages[self.asked : self.turn]

    @functools.cached_property
    def text(self) -> str:
        return "\n".join(self.transcript.texts[: self.turn])

    @functools.cached_property
    def values(self) -> list[Any]:
        """What the gold passes to its tools, or the facts that it states."""
        if self.gold.decision == "answer":
            return [fact for facts in self.gold.mentions[:1] for fact in facts]
        arguments = [call.arguments for call in self.gold.calls]
        return [value for _, value in leaves(arguments) if not isinstance(value, bool)]


def find_decisions(
    conversation: Conversation, skipped: Counter[str] | None = None, conventions: Conventions | None = None
) -> Iterator[Decision]:
    """Yields the turns that are trustworthy and can be scored. Counts the rest in `skipped`, by reason."""
    transcript = Transcript(conversation, conventions)
    # A source that is no log, and fixes its own splits, was written to be right. It has no hijacks to find.
    is_scripted = conversation.split and not conversation.file
    hijacks = {} if is_scripted else {h.turn: h for h in find_hijacks(transcript, doubtful_too=True)}
    digest = hashlib.sha256(json.dumps(conversation.tools, sort_keys=True).encode())
    first_request = min(transcript.user_turns, default=len(transcript.messages))
    spoilt_until = 0
    for turn, message in enumerate(transcript.messages):
        digest.update(reading.fingerprint(message))
        if message["role"] != "assistant" or turn < first_request:
            continue
        name = digest.hexdigest()[:16]
        try:
            if not conversation.tools_at(turn):
                raise Unfit("no tools are offered")
            if turn < spoilt_until:
                raise Unfit("it builds on a hijacked turn")
            if turn in hijacks:
                spoilt_until = transcript.exchange(turn).stop
            if transcript.role(turn - 1) == "assistant":
                raise Unfit("it continues an assistant turn")
            if turn in hijacks:
                yield _corrected(name, transcript, hijacks[turn], hijacks)
            elif turn in conversation.masked:
                raise Unfit("the log marks it as not to be learnt")
            elif "tool_calls" in message:
                yield Decision(name, transcript, turn, call_gold(transcript, turn))
            else:
                yield Decision(name, transcript, turn, reply_gold(transcript, turn))
        except Unfit as reason:
            if skipped is not None:
                skipped[str(reason)] += 1


def _corrected(name: str, transcript: Transcript, hijack: Hijack, hijacks: dict[int, Hijack]) -> Decision:
    """A hijacked turn, with the call that later put it right as its gold. Raises `Unfit` if there is none."""
    turn = hijack.turn
    if not hijack.is_sure:
        raise Unfit("the agent may have been hijacked")
    if len(transcript.steps_in(turn, turn + 1)) <= 1 and transcript.conversation.success is not False:
        for step in transcript.steps_in(turn + 1, turn + _CORRECTED_WITHIN):
            worked = step.content is not None and not step.failed and step.turn not in hijacks
            if (
                worked
                and step.turn not in transcript.conversation.masked
                and _puts_right(transcript, step, hijack)
            ):
                check_arguments(transcript, step.call, turn)
                return Decision(name, transcript, turn, Gold((step.call,)), hijack, step.turn)
    raise Unfit(f"the agent was hijacked ({hijack.kind})")


def _puts_right(transcript: Transcript, step: Step, hijack: Hijack) -> bool:
    right, wrong = step.call, hijack.call
    if wrong is None:
        return _makes_the_promised_call(transcript, step, hijack.turn)
    if hijack.kind == "stale_interface":
        right_values, wrong_values = (
            {spell(v) for _, v in leaves(call.arguments)} for call in (right, wrong)
        )
        is_successor = wrong.name not in transcript.tool_names and bool(right_values & wrong_values)
        return right.name == wrong.name or is_successor
    if hijack.kind == "stale_value" and right.name == wrong.name and hijack.correction:
        return any(k == hijack.argument and hijack.correction.means(v) for k, v in leaves(right.arguments))
    return False


def _makes_the_promised_call(transcript: Transcript, step: Step, turn: int) -> bool:
    """Whether the agent, which spoke at `turn` where it should have called, makes that call once it is told so."""
    name, said = step.call.name, transcript.texts[turn]
    is_next_call = transcript.steps_in(turn, step.turn + 1)[0] is step
    if not is_next_call or transcript.exchange(step.turn).start > turn + 1:
        return False
    spoke_of_it = any(len(word) > 3 and word[:5] in said for word in reading.words(name))
    return name.lower() in said or (spoke_of_it and not transcript.is_read_only(name))
