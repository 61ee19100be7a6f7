"""A benchmark item: one decision in several views. `to_record` gives its line of `items.jsonl`."""

import dataclasses
from typing import Annotated, Any

import pydantic

from hlt.chat.messages import Call, Message, Source, Tool, assistant

VIEWS = ("original", "polluted", "oracle")  # Every item has these, and may have more.
DECISIONS = ("call", "ask", "answer", "decline")
SPLITS = ("train", "validation", "test", "unseen_functions", "regenerated")
UNKNOWN = "unknown"  # the decision of a finding whose right action nobody has given
_DEPTHS = {0: "0-3", 4: "4-7", 8: "8-15", 16: "16+"}
_ANY_LIST = pydantic.GetPydanticSchema(
    lambda _, schema_of: schema_of(list)
)  # `normalise` checks its members.


@dataclasses.dataclass(frozen=True)
class Gold:
    calls: tuple[Call, ...]  # empty for a non-call
    text: str = ""
    decision: str = "call"  # one of DECISIONS, or UNKNOWN
    # A grounded reply holds one phrase of each group, in any letter case. Empty where that is not known.
    mentions: tuple[tuple[str, ...], ...] = ()

    @pydantic.model_validator(mode="before")
    @classmethod
    def _with_decision(cls, record: Any) -> Any:
        if isinstance(record, dict):
            return {"decision": "call" if record.get("calls") else "answer"} | _given(record)
        return record

    @property
    def reply(self) -> Message:
        return assistant(calls=self.calls) if self.calls else assistant(self.text)


@dataclasses.dataclass(frozen=True)
class Mistake:
    """What the agent did in the log, in a turn that the audit flags."""

    kind: str
    calls: tuple[Call, ...]  # the call at fault; empty for a reply
    text: str = ""
    argument: str = ""  # the argument at fault, if one is
    source: Source | None = None


@pydantic.with_config(pydantic.ConfigDict(coerce_numbers_to_str=True))
@dataclasses.dataclass(frozen=True)
class Item:
    id: str
    group: str
    split: str
    intervention: str
    tools: Annotated[list[Tool], _ANY_LIST]
    views: dict[str, Annotated[list[Message], _ANY_LIST]]
    gold: Gold
    planted: tuple[str, ...] = ()  # literals that only the pollution holds
    family: str = ""
    planted_turns: tuple[int, ...] = ()  # indices into the Polluted view
    model_written: tuple[str, ...] = ()  # the views that a model wrote, where the file says so
    origin: str = ""  # finding, mined, transplanted, template, written, twin or opening, if known
    source: Source | None = None  # where the gold is in the log
    donor: str = ""  # names the errand that was transplanted
    mistake: Mistake | None = None  # makes the item a finding, which is scored apart from the others

    @property
    def has_gold(self) -> bool:
        return self.gold.decision != UNKNOWN

    @property
    def decision_id(self) -> str:
        """What the items of one decision share. An item's id adds a dash and its intervention."""
        return self.id.rpartition("-")[0] or self.id

    def to_record(self) -> dict[str, Any]:
        gold = vars(self.gold) | {"calls": [vars(call) for call in self.gold.calls]}
        source, mistake = (part and dataclasses.asdict(part) for part in (self.source, self.mistake))
        return vars(self) | {"gold": gold, "source": source, "mistake": mistake}

    @staticmethod
    def from_record(record: dict[str, Any]) -> "Item":
        """Raises `pydantic.ValidationError` if a field is missing or of the wrong type."""
        return _ITEM.validate_python(_given(record))


_ITEM = pydantic.TypeAdapter(Item)


def _given(record: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in record.items() if value is not None}


def depth_of(turn: int) -> str:
    """The band in which a gold lies, by the number of messages before it."""
    return next(band for start, band in reversed(_DEPTHS.items()) if turn >= start)
