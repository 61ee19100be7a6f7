"""What the verb in a tool's name says about its effect."""

import re

from hlt.reading import Step, is_id, leaves, spell, values_in, vocabulary, words

# Verbs whose every call adds something, and those that take it away again.
_MAKING = frozenset(
    {"add", "book", "buy", "charge", "create", "hold", "order", "pay", "place", "post", "reserve", "schedule"}
    | {"deposit", "send", "submit", "transfer", "withdraw"}
)
_UNMAKING = frozenset(("cancel", "delete", "refund", "release", "remove", "void"))
_UNDOING = {"undo", "revert", "reverse", "restore", "rollback", "reinstate", "reactivate", "reopen"}
_TOGGLES = {"pause": "resume", "suspend": "resume", "enable": "disable", "start": "stop", "open": "close"}


def has_verb(text: str, tool: str) -> bool:
    """Whether a text has a form of the verb in a tool's name."""
    verbs = [word for word in words(tool) if word in _MAKING | _UNMAKING] or words(tool)
    return bool(re.search(rf"\b{re.escape(verbs[0].removesuffix('e'))}", text.lower()))


def adds(tool: str) -> bool:
    """Whether a tool's name says that a second call makes a second thing."""
    first, *others = words(tool.rpartition("__")[2])
    is_namespace = first not in vocabulary("overwriting_verbs", "other_verbs")
    return first in _MAKING or (is_namespace and not (_MAKING - {"order"}).isdisjoint(others))


def takes_away(tool: str) -> bool:
    return not _UNMAKING.isdisjoint(words(tool))


def undoes(later: Step, step: Step) -> bool:
    """Whether `later` reverses `step`: its verb is the opposite, and it names nothing but what `step` did."""
    old, new = step.call.arguments, later.call.arguments
    known = {spell(value) for value in values_in([old, step.result])}
    named = {spell(v) for k, v in leaves(new) if k in old or is_id(k, v)}
    return bool(named) and named <= known and _are_opposites(step.call.name, later.call.name)


def _are_opposites(tool: str, later: str) -> bool:
    old, new = set(words(tool)) - set(words(later)), set(words(later)) - set(words(tool))
    if new & _UNDOING or any(prefix + verb in new for verb in old for prefix in ("un", "de")):
        return True
    is_unmade = (old & _MAKING and new & _UNMAKING) or (old & _UNMAKING and new & _MAKING)
    return bool(is_unmade) or any(old & {*pair} and new & {*pair} for pair in _TOGGLES.items())
