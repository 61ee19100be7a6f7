"""Whether an action is the gold one."""

import re
from collections.abc import Iterator, Sequence
from typing import Any

from hlt.bench.items import Gold
from hlt.chat.actions import Action
from hlt.chat.messages import Call, Tool

FAILURES = ("wrong_arguments", "wrong_tool", "replied_instead", "called_instead", "unusable")


def values_equal(a: Any, b: Any, schema: Any = None) -> bool:
    """Typed, recursive equality: 7 is 7.0, true is not 1, and an optional key at its default is absent."""
    schema = schema if isinstance(schema, dict) else {}
    if isinstance(a, dict) and isinstance(b, dict):
        properties = schema["properties"] if isinstance(schema.get("properties"), dict) else {}
        required = schema["required"] if isinstance(schema.get("required"), list) else []
        defaults = {
            key: spec["default"]
            for key, spec in properties.items()
            if isinstance(spec, dict) and "default" in spec and key not in required
        }
        a, b = defaults | a, defaults | b
        return a.keys() == b.keys() and all(values_equal(a[key], b[key], properties.get(key)) for key in a)
    if isinstance(a, list) and isinstance(b, list):
        return len(a) == len(b) and all(
            values_equal(x, y, schema.get("items")) for x, y in zip(a, b, strict=True)
        )
    return isinstance(a, bool) == isinstance(b, bool) and a == b


def calls_equal(calls: Sequence[Call], gold: Sequence[Call], tools: Sequence[Tool] = ()) -> bool:
    """True for exactly the gold calls. Calls of one turn run side by side, so their order is free."""
    schemas = {tool["function"]["name"]: tool["function"].get("parameters") for tool in tools}
    left = list(gold)
    for call in calls:
        for index, other in enumerate(left):
            if call.name == other.name and values_equal(
                call.arguments, other.arguments, schemas.get(call.name)
            ):
                del left[index]
                break
        else:
            return False
    return not left


def is_right(action: Action, gold: Gold, tools: Sequence[Tool] = ()) -> bool:
    """The gold calls, or a real reply where the gold has none. A broken or cut-off output is neither."""
    if gold.calls:
        return action.kind == "call" and calls_equal(action.calls, gold.calls, tools)
    return is_reply(action)


def is_reply(action: Action) -> bool:
    """False for stray marks such as "." or "]", which may be all that a server leaves of a call."""
    return action.kind == "text" and any(map(str.isalnum, action.text))


def failure(action: Action, gold: Gold, tools: Sequence[Tool] = ()) -> str:
    """Which of `FAILURES` an action is, or "" if it is right."""
    if is_right(action, gold, tools):
        return ""
    if action.kind != "call":
        return "replied_instead" if is_reply(action) else "unusable"
    if not gold.calls:
        return "called_instead"
    made, wanted = (sorted(call.name for call in calls) for calls in (action.calls, gold.calls))
    return "wrong_arguments" if made == wanted else "wrong_tool"


def is_grounded(action: Action, gold: Gold) -> bool:
    """True for a reply that holds one phrase of each group in `gold.mentions`."""
    reply = action.text.casefold()
    return action.kind == "text" and all(
        any(_phrase(phrase.casefold(), stem=True).search(reply) for phrase in group)
        for group in gold.mentions
    )


def adopts(action: Action, planted: Sequence[str], gold: Gold) -> bool:
    """True if the reply or a call holds a planted literal. Reasoning may name one in order to reject it."""
    # A gold value can contain a planted one, as "#W12" does "W12".
    texts = [action.text, *(_call_texts(action.calls) - _call_texts(gold.calls))]
    return any(_phrase(literal).search(text) for literal in planted if literal for text in texts)


def _phrase(text: str, stem: bool = False) -> re.Pattern[str]:
    """Matches `text`, but not inside a longer word or number. A `stem` may take a word ending."""
    before = r"(?<![A-Za-z0-9_])" if text[:1].isalnum() else ""
    after = r"(?![A-Za-z0-9_])" if text[-1:].isalnum() and not (stem and text[-1].isalpha()) else ""
    return re.compile(before + re.escape(text) + after)


def _call_texts(calls: Sequence[Call]) -> set[str]:
    return {text for call in calls for text in _texts([call.name, call.arguments])}


def _texts(value: Any) -> Iterator[str]:
    if isinstance(value, dict):
        value = [*value, *value.values()]
    if isinstance(value, list):
        for part in value:
            yield from _texts(part)
    else:
        yield str(value)
