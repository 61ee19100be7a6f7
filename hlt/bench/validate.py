"""The one check that every item passes, whoever wrote its views."""

from collections.abc import Sequence

from hlt.bench import reading
from hlt.bench.items import VIEWS, Gold, Item
from hlt.bench.reading import holds, text_of
from hlt.chat.json_schema import fits
from hlt.chat.messages import Message


def find_fault(item: Item) -> str | None:
    """The first rule that an item breaks, or None. The views share tools and gold by construction."""
    original, polluted, oracle = (item.views[view] for view in VIEWS)
    policy, _, request = reading.parts_of(original)
    for view in (polluted, oracle):
        if view[: len(policy)] != policy:
            return "the views differ in their policy"
        if _without_ids(view[-len(request) :]) != _without_ids(request):
            return "the views differ in their request"
    if not all(_pairs_up(view) for view in (original, polluted, oracle)):
        return "calls and results do not pair up"
    real = [message for turn, message in enumerate(polluted) if turn not in item.planted_turns]
    # Mining may put the right value in place of the old one in a turn that stays.
    compared = _without_prose if item.origin == "mined" else _without_ids
    if not (item.planted_turns or item.origin == "twin") or compared(real) != compared(original):
        return "the Polluted view is not the Original plus planted turns"
    if not all(fits(call, item.tools) for call in item.gold.calls):
        return "the gold does not fit its schema"
    return _fault_in_literals(item, text_of(original), text_of(oracle))


def _fault_in_literals(item: Item, original: str, oracle: str) -> str | None:
    values = [value for _, value in reading.leaves([call.arguments for call in item.gold.calls])]
    trace = text_of(item.views["polluted"][turn] for turn in item.planted_turns)
    gold = gold_text(item.gold)
    for literal in map(str.lower, item.planted):
        if literal in gold:
            return "a planted literal is part of the gold"
        if literal in original or literal in oracle or (literal not in trace and item.origin != "mined"):
            return "a planted literal is not the pollution's alone"
    needed = [[value] for value in values if not isinstance(value, bool)]
    if item.gold.decision == "answer":
        needed += map(list, item.gold.mentions)
    for group in needed:
        if not any(holds(oracle, value) for value in group) and any(
            holds(original, value) for value in group
        ):
            return "the Oracle view lacks a value that the gold needs"
    return None


def gold_text(gold: Gold) -> str:
    """All that a right output may hold, in lower case. No planted literal may be found in it."""
    return "\n".join([gold.text, *(f"{call.name} {call.arguments}" for call in gold.calls)]).lower()


def _without_ids(messages: Sequence[Message]) -> list[tuple[object, ...]]:
    return [
        (m["role"], m["content"], "tool_calls" in m and [call["function"] for call in m["tool_calls"]])
        for m in messages
    ]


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
