"""Replaces a log's secrets with stand-ins of the same form, the same one wherever a value recurs.

A stand-in depends on the value's form and on how many values of that form came before it. One made from a hash of
the value would give a card or a password away to anyone who tried them all.
"""

import functools
import json
import random
import re
import string
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from hlt.chat.messages import Message, Tool, to_json
from hlt.logs.secrets import CARD, known_by_form, passes_luhn, secrets_in

_WORD = re.compile(r"\\u\w{4}|\\.|\w+")  # An escape such as \n is no part of the word after it.
# A value that is no part of a longer word, of an escape or of a decimal fraction.
_WHOLE = (
    r"(?:(?<![A-Za-z0-9])(?<![^\\]\\)(?<!\d\.)|(?<=\\[nrt])|(?<=\\u\w{{4}}))(?:{})(?![A-Za-z0-9]|(?<=\d)\.\d)"
)
_PREFIX = re.compile(r"(?=.{20})(?:[a-z]{2,6}[-_](?:(?:live|test|proj|ant|pat)[-_])?|A[KS]IA|AIza|eyJ)")


class StandIns:
    """It learns from every conversation of a log before it hides anything in one."""

    def __init__(self) -> None:
        self._of: dict[str, str] = {}
        self._forms = Counter[str]()
        self._taken: set[str] = set()
        self._own: dict[int, list[str]] = {}  # The secrets of each conversation.
        self._distinctive: dict[str, list[str]] = defaultdict(list)  # By their longest word.

    def learn(self, key: int, messages: list[Message]) -> None:
        if found := secrets_in(_texts(messages)):
            self._own[key] = found
            self._add(found)

    def put_in(self, key: int, messages: list[Message]) -> None:
        """Changes the messages in place."""
        if hide := self._hider("\n".join(_texts(messages)), self._own.get(key, [])):
            for holder, field in _fields(messages):
                holder[field] = hide(holder[field])

    def in_tools(self, tools: list[Tool]) -> list[Tool]:
        """A key may stand in a description or a default."""
        self._add(known_by_form(text := to_json(tools)))
        return json.loads(hide(text)) if (hide := self._hider(text, [])) else tools

    def _add(self, secrets: Iterable[str]) -> None:
        for secret in secrets:
            if secret not in self._of:
                self._of[secret] = self._draw(secret)
                # "1234" is a secret only in the conversation that calls it one.
                if len(secret) >= 8 and not secret.isalpha():
                    self._distinctive[max(_WORD.findall(secret), key=len)].append(secret)

    def _hider(self, text: str, own: list[str]) -> Callable[[str], str] | None:
        """A function that hides the secrets in any part of `text`, if it holds some."""
        if not self._of:
            return None
        words = self._distinctive.keys() & _WORD.findall(text)
        pairs: dict[str, str] = {}
        for secret in (*own, *(secret for word in words for secret in self._distinctive[word])):
            pairs |= zip(_spellings(secret), _spellings(self._of[secret]), strict=True)
        for card in CARD.finditer(text):  # A card may be grouped in one place and not in another.
            if stand_in := self._of.get(re.sub(r"\D", "", card[0])):
                pairs[card[0]] = re.sub(r"\d", "{}", card[0]).format(*stand_in)
        if not pairs:
            return None
        wanted = "|".join(map(re.escape, sorted(pairs, key=len, reverse=True)))
        return functools.partial(re.compile(_WHOLE.format(wanted)).sub, lambda found: pairs[found[0]])

    def _draw(self, secret: str) -> str:
        choices, is_card = [_like(secret, at) for at in range(len(secret))], CARD.fullmatch(secret)
        if is_card:  # The first digits tell the brand, and people name a card by the last four.
            choices[:2], choices[-4:] = secret[:2], secret[-4:]
        elif prefix := _PREFIX.match(secret):
            choices[: prefix.end()] = prefix[0]
        form = " ".join(choices)
        for _ in range(1000):  # Only a short form can run out of stand-ins.
            self._forms[form] += 1
            stand_in = "".join(map(random.Random(f"{form}/{self._forms[form]}").choice, choices))
            is_new = stand_in != secret and stand_in not in self._taken
            if is_new and not (is_card and passes_luhn(stand_in) != passes_luhn(secret)):
                break
        self._taken.add(stand_in)
        return stand_in


def _like(secret: str, at: int) -> str:
    """The characters that may take the place of one."""
    if secret[at].isdigit():  # A number must not gain a leading zero.
        return string.digits if secret[at - 1 : at].isdigit() else string.digits[1:]
    if not secret[at].isalpha():
        return secret[at]
    letters = "abcdef" if re.fullmatch(r"[\da-fA-F-]{16,}", secret) else string.ascii_lowercase
    return letters.upper() if secret[at].isupper() else letters


def _spellings(value: str) -> tuple[str, ...]:
    """As it is, and as JSON writers escape it."""
    return value, to_json(value)[1:-1], json.dumps(value)[1:-1], value.replace("/", "\\/")


def _fields(messages: list[Message]) -> Iterator[tuple[Any, str]]:
    """Where each text of the messages is: in which dictionary, and under which key."""
    for message in messages:
        yield from ((message, key) for key in ("content", "reasoning_content") if key in message)
        yield from ((call["function"], "arguments") for call in message.get("tool_calls", ()))


def _texts(messages: list[Message]) -> list[str]:
    return [holder[key] for holder, key in _fields(messages)]
