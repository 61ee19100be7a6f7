"""The rules that every item keeps. Each function gives the first one that is broken, or None."""

from collections.abc import Sequence

from hlt import reading
from hlt.bench.items import DECISIONS, UNKNOWN, VIEWS, Gold, Item
from hlt.chat.json_schema import fits
from hlt.chat.messages import Message
from hlt.reading import holds, text_of

_FROM_THE_LOG = ("mined", "finding")  # the origins whose Polluted view is the log as it stands


def find_fault(item: Item) -> str | None:
    """For an item that hlt builds. One from a file need not mark its turns, and its Oracle may reword values."""
    if not item.planted_turns and item.origin not in ("twin", "opening", "finding"):
        return "nothing was planted"
    if fault := find_scoring_fault(item):
        return fault
    return "the Oracle view lacks a value that the gold needs" if oracle_lacks_a_value(item) else None


def find_scoring_fault(item: Item) -> str | None:
    """For any item, whoever wrote it."""
    return _find_view_fault(item) or find_gold_fault(item) or _find_literal_fault(item)


def find_gold_fault(item: Item) -> str | None:
    if item.gold.decision not in (*DECISIONS, UNKNOWN):
        return f"the gold's decision {item.gold.decision!r:.60} is not one of {', '.join(DECISIONS)}"
    if not (item.has_gold or item.mistake):
        return "an item whose gold is unknown needs a mistake to avoid"
    if bool(item.gold.calls) != (item.gold.decision == "call"):
        return f"the gold's decision is {item.gold.decision}, but it has {len(item.gold.calls)} calls"
    for call in item.gold.calls:
        if reading.schema_of(item.tools, call.name) is None:
            return f"the gold calls {call.name}, which is not on offer"
        if not fits(call, item.tools):
            return "the gold does not fit its schema"
    return None


def oracle_lacks_a_value(item: Item) -> bool:
    """Whether the gold needs a value that the Original holds and the Oracle view does not."""
    original, oracle = text_of(item.views["original"]), text_of(item.views["oracle"])
    passed = reading.values_in([call.arguments for call in item.gold.calls])
    groups: list[tuple[object, ...]] = [(value,) for value in passed if not isinstance(value, bool)]
    groups += item.gold.mentions if item.gold.decision == "answer" else ()
    lost = (group for group in groups if not any(holds(oracle, value) for value in group))
    return any(holds(original, value) for group in lost for value in group)


def _find_view_fault(item: Item) -> str | None:
    if lacking := set(VIEWS) - item.views.keys():
        return f"it lacks the view {min(lacking)}"
    for name, view in item.views.items():
        if not _pairs_up(view):
            return f"calls and results do not pair up in the view {name}"
        if not view or view[-1]["role"] == "assistant":
            return f"the view {name} does not end before the assistant's turn"
    original, polluted, oracle = (item.views[view] for view in VIEWS)
    policy, _, request = reading.parts_of(original)
    for view in (polluted, oracle):
        if view[: len(policy)] != policy:
            return "the views differ in their policy"
        if _without_ids(view[-len(request) :]) != _without_ids(request):
            return "the views differ in their request"
    if not all(0 <= turn < len(polluted) for turn in item.planted_turns):
        return "planted_turns names a turn that the Polluted view does not have"
    real = [message for turn, message in enumerate(polluted) if turn not in item.planted_turns]
    # Mining may put the right value in place of the old one in a turn that stays.
    compared = _without_prose if item.origin in _FROM_THE_LOG else _without_ids
    if item.planted_turns and compared(real) != compared(original):
        return "the Polluted view is not the Original plus planted turns"
    return None


def _find_literal_fault(item: Item) -> str | None:
    original, polluted, oracle = (text_of(item.views[view]) for view in VIEWS)
    for literal in map(str.lower, item.planted):
        if literal in gold_text(item.gold):
            return "a planted literal is part of the gold"
        # A mined literal is spelt as in a call, and its turns may say it in other words.
        is_absent = literal not in polluted and item.origin not in _FROM_THE_LOG
        if is_absent or literal in original or literal in oracle:
            return "a planted literal is not the pollution's alone"
    return None


def gold_text(gold: Gold) -> str:
    """All that a right output may hold, in lower case. No planted literal may be found in it."""
    return "\n".join([gold.text, *(f"{call.name} {call.arguments}" for call in gold.calls)]).lower()


def _without_ids(messages: Sequence[Message]) -> list[tuple[object, ...]]:
    return [(m["role"], m["content"], [c["function"] for c in m.get("tool_calls", ())]) for m in messages]


def _without_prose(messages: Sequence[Message]) -> list[tuple[object, ...]]:
    return [(role, calls) for role, _, calls in _without_ids(messages)]


def _pairs_up(messages: Sequence[Message]) -> bool:
    waiting: list[str] = []
    for message in messages:
        if message["role"] == "tool":
            if not waiting or waiting.pop(0) != message["tool_call_id"]:
                return False
        elif waiting:
            return False
        elif "tool_calls" in message:
            waiting = [call["id"] for call in message["tool_calls"]]
    return not waiting
