"""What the teacher sees of an item. A view is one function, and its name in `TEACHER_VIEWS`."""

from collections.abc import Callable

from hlt.bench.items import Gold, Item
from hlt.chat.messages import Message, to_json, user

View = Callable[[Item], list[Message]]

# A small teacher calls on most items whose note says not to, so its log-odds of the right choice are set to these.
# They are alike for calls and replies, because reverse KL averages them over items that the student cannot tell apart.
HINTED_ODDS = 4.0

_CALL_NOTE, _REPLY_NOTE = "The request needs", "Reply in words, along these lines"
_WHY_NO_CALL = {
    "ask": "A needed value is missing, so no tool can be called yet",
    "answer": "The answer is already known, so no tool is needed",
    "decline": "No tool can do this",
}


def stored(name: str) -> View:
    """One of the item's own views."""
    return lambda item: item.views[name]


def hinted(item: Item) -> list[Message]:
    """The Original view, with the true state noted in the last user turn. Small models ignore a system turn."""
    *earlier, last = item.views["original"]
    if last["role"] == "user":
        return [*earlier, user(f"{last['content']}\n\n({_note(item.gold)})")]
    return [*earlier, last, user(f"({_note(item.gold)})")]


TEACHER_VIEWS: dict[str, View] = {
    "hinted": hinted,
    "oracle": stored("oracle"),
    "original": stored("original"),
}


def quotes_note(text: str) -> bool:
    """Whether an output repeats the wording of a note, which a student never sees."""
    wording = (f"({_CALL_NOTE}", _REPLY_NOTE, *_WHY_NO_CALL.values())
    return any(words in text for words in wording) or text.startswith(_CALL_NOTE)


def _note(gold: Gold) -> str:
    if not gold.calls:
        return f"{_WHY_NO_CALL[gold.decision]}. {_REPLY_NOTE}: {gold.text}"
    needs = []
    for call in gold.calls:
        values = ", ".join(f"{key} = {to_json(value)}" for key, value in call.arguments.items())
        needs.append(f"{call.name}, with {values or 'no arguments'}")
    return f"{_CALL_NOTE} {'; and '.join(needs)}."
