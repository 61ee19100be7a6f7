"""A decision is an assistant's turn with its gold. With a polluted history, it makes an item."""

import dataclasses
import functools
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

from hlt.bench import oracle, validate
from hlt.bench.items import UNKNOWN, Gold, Item
from hlt.bench.splits import group_of, split_of
from hlt.chat.messages import Message, Tool
from hlt.reading import Step, text_of
from hlt.reading.transcript import Transcript

if TYPE_CHECKING:
    from hlt.logs.audit.records import Hijack

View = list[Message]
_SHORTEST_LITERAL = 3  # A shorter one turns up in outputs by chance.


class Unfit(Exception):
    """No item can be made here. The message is the reason, under which the skip is counted."""


@dataclasses.dataclass(frozen=True)
class Decision:
    """One assistant turn, with all that came before it. Its parts are cut out only when they are asked for."""

    id: str  # a digest of the content up to and including the logged turn
    transcript: Transcript
    turn: int  # the index of the assistant turn
    gold: Gold
    hijack: "Hijack | None" = None  # what went wrong in the logged turn, if the gold is the later, right call
    gold_turn: int | None = None  # the index of that later call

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

    def item(self, name: str, original: View, polluted: View, literals: Iterable[str], **fields: Any) -> Item:
        """`name` is the intervention's, and `literals` may mislead. Raises `Unfit` if the item breaks a rule."""
        log = self.transcript
        # A failure that is inferred from a retry rests on later turns, so the Oracle is not told of it.
        failures = {step.content for step in log.steps if step.content and log.is_marked(step)}
        state = oracle.oracle_view(original, failures, log.is_read_only)
        real = f"{text_of(original)}\n{validate.gold_text(self.gold)}"
        long = dict.fromkeys(literal for literal in literals if len(literal) >= _SHORTEST_LITERAL)
        source = log.conversation.source_of(self.gold_turn or self.turn)
        item = Item(
            id=f"{self.id}-{name}",
            group=group_of(log.conversation),
            split=split_of(log.conversation),
            intervention=name,
            tools=self.tools,
            views={"original": original, "polluted": polluted, "oracle": state},
            gold=self.gold,
            planted=tuple(literal for literal in long if literal.lower() not in real),
            source=None if self.gold.decision == UNKNOWN else source,
            **fields,
        )
        if fault := validate.find_fault(item):
            raise Unfit(fault)
        return item
