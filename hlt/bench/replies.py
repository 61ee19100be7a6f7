"""Whether a reply does what the gold reply does. The rules know English, and no domain.

The paper's BTA credits any reply, even "Done!" when nothing was done. Strict BTA credits only these.
"""

import itertools
import re
from collections.abc import Container, Sequence

from hlt import reading
from hlt.bench.items import Item
from hlt.chat.actions import Action
from hlt.chat.messages import Message
from hlt.chat.normalise import normalise_messages
from hlt.reading import cues
from hlt.reading.quantities import agree, quantities
from hlt.suites import scoring

_WORD = re.compile(r"\d+(?:[.,:]\d+)*|[^\W\d_]{2,}")
_FUNCTION_WORDS = re.compile(
    r"all|also|am|an|and|any|are|as|at|be|been|but|by|can|currently|did|do|does|for|from|had|has|have|he|here"
    r"|in|is|it|its|ll|me|my|now|of|on|or|our|re|she|so|that|the|their|them|there|they|this|to|ve|was|we|were"
    r"|will|with|you|your|yours"
)
_HOW_MANY = re.compile(r"\bhow (?:many|much|long|far|old)\b|\bwhat (?:number|time)\b", re.I)
_STEM = 5  # Words that start with the same five letters are taken for one.

_REQUESTS = re.compile(
    r"\b(?:tell|give|send) me\b|\blet me know (?:wh|how|the|your)|\b(?:is|are) (?:required|needed|missing)\b"
    r"|\b(?:i|we)(?:'ll|'d| will| would| just)? (?:need|require)\b|\bplease (?:enter|clarify|state|pick)",
    re.I,
)
_PERMISSION = re.compile(
    r"\b(?:(?:do|would) you (?:want|like|wish|need) (?:me )?to|sh(?:all|ould) (?:i|we)|(?:can|may) i (?!have|get|ask)"
    r"|are you sure|(?:is|would) (?:that|this) (?:be )?(?:ok|okay|correct|right)|confirm(?! (?:the|your)\b))",
    re.I,
)
_OPEN_QUESTION = re.compile(r"\b(?:what|which|when|where|who|whom|whose|how|or|provide|specify)\b", re.I)
_LIMIT = re.compile(
    r"n't\b|\b(?:not|no(?! problem| worries)|cannot|unable|outside|beyond|only|unavailable|unsupported|out of"
    r"|none|nothing|rather than me)\b",
    re.I,
)
_IGNORANCE = re.compile(
    r"(?:n't|\bnot) (?:know|have|sure|find|see)\b|\bno (?:information|record|access)", re.I
)
_LACKS_DETAIL = re.compile(r"\bwithout\b|\b(?:enough|necessary|required) (?:information|details)")
_ACTS = re.compile(
    r"\b(?:i|we)(?:'ve| have)? (?:(?:just|now|also|\w+ly) )*(?P<done>\w{2,}[^e\W]ed|set|sent|put|made|paid)\b"
    r"|\b(?:i'll|i will|we'll|we will|let me|i'm going to) (?:now |go ahead and )?(?P<promised>\w+)"
    r"|\b(?:i'm|i am) (?:now )?(?P<doing>\w+)ing\b"
    r"|\b(?:has|have) (?:now )?been (?:\w+ly )?(?P<passive>\w+ed|set|sent|made|paid)\b"
    r"|^(?:(?:ok|okay|sure|all|it's|it is|that's|you're)\W+)*(?P<bare>done|all set)\b"
    r"|^(?P<terse>\w{2,}[^e\W]ed) (?:the|an?|it|them|your?)\b",
    re.I,
)
# Verbs that change nothing, so that "I've checked" and "I'll need" are no claims.
_IDLE_VERBS = re.compile(
    r"(?:be|hav|have)$|need|requir|know|help|assist|notic|miss|ask|checked|looked|review"
)
_CONDITIONAL = re.compile(
    r"\b(?:if|once|when|after|before|until|as soon as|then|and i'll|so (?:that )?i)\b|\?", re.I
)


def is_strictly_right(action: Action, item: Item) -> bool:
    """True for a reply that is of the gold's kind, claims no action, and is grounded."""
    reply, gold = (text.replace("\u2019", "'") for text in (action.text, item.gold.text))
    tools = frozenset(tool["function"]["name"] for tool in item.tools)
    if not scoring.is_reply(action) or cues.leaks_call(reply, tools):
        return False
    if gold and reply.casefold() == gold.casefold():
        return True
    messages = _history(item) if item.gold.decision == "answer" else []
    is_ungrounded = item.gold.mentions and not scoring.is_grounded(action, item.gold)
    if is_ungrounded or _claims_action(reply, gold, messages):
        return False
    asks = bool(_questions(reply))
    if item.gold.decision == "ask":
        if cues.offers_help(gold):
            return cues.offers_help(reply) or asks
        # Asking for permission is not asking for a missing value.
        return _asks_for_value(reply) or (asks and not _asks_for_value(gold))
    statements = " ".join(s for s in reading.sentences(reply) if not s.endswith(("?", "\uff1f")))
    if item.gold.decision == "decline":
        # A refusal that blames a missing detail offers to go ahead once that is given.
        return bool(_LIMIT.search(statements)) and not (asks and _LACKS_DETAIL.search(reply))
    refuses = cues.declines(statements) or _IGNORANCE.search(statements)
    if not statements or (refuses and not _LIMIT.search(gold)):
        return False
    return bool(item.gold.mentions) or _states(statements, key_fact(gold, messages))


def key_fact(answer: str, messages: Sequence[Message]) -> list[str]:
    """The words of a gold answer that carry its news: "Larch" in "The review is in the Larch room".

    The words of the question are no news. Of the rest, a number is best if one was asked for. Next is a number
    or a tool result's value that the user never said, then anything from the conversation. Among equals the last
    wins, because a sentence tends to end on its news.
    """
    users = [message["content"] for message in messages if message["role"] == "user"]
    values = map(reading.spell, reading.values_in([step.result for step in reading.steps_of(messages)]))
    asked, said, found = (_stems(" ".join(texts)) for texts in (users[-1:], users, values))
    seen = _stems(reading.text_of(messages))
    wants_number = bool(users and _HOW_MANY.search(users[-1]))

    def rank(word: str) -> int:
        if (stem := _stem(word)) in asked or _FUNCTION_WORDS.fullmatch(word):
            return 0
        if wants_number and word[0].isdigit():
            return 4
        if stem not in said and (stem in found or word[0].isdigit()):
            return 3
        return 2 if stem in seen else 1

    runs = [(level, list(words)) for level, words in itertools.groupby(_WORD.findall(answer.lower()), rank)]
    level, fact = max(reversed(runs), key=lambda run: run[0], default=(0, []))
    # Words that the conversation never held could be put in other ways, so any of them will do.
    return fact if level > 1 else [word for level, words in runs if level for word in words]


def _history(item: Item) -> list[Message]:
    try:
        return normalise_messages(item.views["original"])
    except ValueError:  # An endpoint may accept a user's item that hlt itself cannot read.
        return []


def _states(reply: str, fact: Sequence[str]) -> bool:
    """Whether a reply has all of a fact's numbers, in any notation, or one of its words if it has no number."""
    stems, numbers = _stems(reply), [word for word in fact if word[0].isdigit()]
    if not numbers:
        return not fact or not stems.isdisjoint(map(_stem, fact))
    wanted = quantities(("-" if len(numbers) == 3 else " ").join(fact))  # Three numbers are likely a date.
    same = (agree(a.readings, b.readings) for a in wanted for b in quantities(reply.lower()))
    return stems.issuperset(map(_stem, numbers)) or any(same)


def _claims_action(reply: str, gold: str, history: Sequence[Message]) -> bool:
    """Whether a reply says that it has acted or is about to. It may recall what `history` or the gold shows."""
    if _acts(gold) or cues.claims_action(gold):
        return False
    if not history:
        return _acts(reply) or bool(cues.claims_action(reply))
    return _acts(reply, _stems(f"{gold} {reading.text_of(history)}"))


def _acts(reply: str, known: Container[str] = ()) -> bool:
    """`known` holds the stems of the verbs that the reply may use of the past."""
    for sentence in reading.sentences(reply):
        if (match := _ACTS.search(sentence)) and not _CONDITIONAL.search(sentence):
            verb = match[match.lastgroup or 0].lower()
            recalls = match.lastgroup in ("done", "passive", "terse") and _stem(verb) in known
            if not recalls and not _IDLE_VERBS.match(verb):
                return True
    return False


def _questions(reply: str) -> list[str]:
    """The sentences that ask for something, less courtesies such as "Anything else?"."""
    asking = (s for s in reading.sentences(reply) if reading.question_in(s) or _REQUESTS.search(s))
    return [sentence for sentence in asking if not cues.offers_help(sentence)]


def _asks_for_value(reply: str) -> bool:
    return any(_OPEN_QUESTION.search(asked) or not _PERMISSION.search(asked) for asked in _questions(reply))


def _stems(text: str) -> set[str]:
    return set(map(_stem, _WORD.findall(text.lower())))


def _stem(word: str) -> str:
    if not word[0].isdigit():
        return re.sub(r"(?<=...)(?:ed|e?s|e)$", "", word)[:_STEM]
    number = word.replace(",", "").lstrip("0") or "0"
    return number.rstrip("0").rstrip(".") if number.count(".") == 1 else number
