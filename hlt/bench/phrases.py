"""Calls and results put into English from their names alone, for plug-ins."""

from typing import Any

from hlt.bench.reading import leaves, spell, words
from hlt.bench.wording import vocabulary
from hlt.chat.messages import Call


def request(call: Call) -> str:
    """What a user would ask for, as an imperative: "extend rental (rental id R-7, until 2027-03-14)"."""
    name = " ".join(words(call.name))
    is_verb = words(call.name)[0] in vocabulary("lookup_verbs", "overwriting_verbs", "other_verbs")
    action = name if is_verb else f'run "{name}"'
    return f"{action} ({facts(call.arguments)})" if call.arguments else action


def facts(fields: Any) -> str:
    """The scalars of a JSON value: "station Oslo, locker 7"."""
    return ", ".join(f"{' '.join(words(key))} {spell(value)}".strip() for key, value in leaves(fields))
