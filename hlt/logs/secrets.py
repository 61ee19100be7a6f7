"""Replaces credentials and card numbers with stand-ins of the same form, the same one wherever a value recurs.

A stand-in depends on the value's form and on how many values of that form came before it. One made from a hash of
the value would give a card or a password away to anyone who tried them all.
"""

import functools
import importlib
import json
import random
import re
import string
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator
from typing import Any

from hlt.bench.reading import leaves
from hlt.chat.messages import Message, Tool, to_json

_SHORT = r"pass(?:word|wd|phrase|code)|pwd|(?<![a-z])(?:pin(?:[_ -]?code)?|cv[vc]2?|otp|security[_ -]?code)"
_LONG = r"secret|token|credentials?|authorization|cookie|(?:api|access|private|secret|account|auth)[_ -]?key"
_NAME = re.compile(rf"(?:(?P<short>{_SHORT})|{_LONG})$")
_NAMED = re.compile(  # It is used on lower-case text, because that is several times as fast as `re.I`.
    rf"""(?:(?P<short>{_SHORT})|{_LONG}|bearer)["'`*]*(?:\ (?:[^\d\s.,:]+\ ){{0,3}}?(?:is|to))?[:=\ ][:=\s*]{{0,4}}
    (?:(?:bearer|basic)\ )?(?:(?P<quote>["'`])(?P<quoted>[^\s"'`]+)(?P=quote)|(?P<bare>[^\s"'`{{\[<(,;]+))""",
    re.X,
)
_MAY_NAME = ("pass", "pwd", "pin", "cv", "otp", "sec", "token", "cred", "auth", "cookie", "key", "bearer")
_NOT_VALUES = ("null", "none", "true", "false", "string", "required", "invalid", "redacted")
_IN_URL = re.compile(r"://[^\s:/@]*:([^\s/@]+)@")
_PRIVATE_KEY = re.compile(r"PRIVATE KEY(?: BLOCK)?-----([\w+/=\s]+)")
_WORD = re.compile(r"\\.|\w+")  # An escape such as \n is no part of the word after it.
# A value that is no part of a longer word or of a decimal fraction.
_WHOLE = r"""(?:(?<![A-Za-z0-9])(?<!\d\.)|(?<=\\[nrt]))(?:{})(?![A-Za-z0-9]|(?<=\d)\.\d)"""
_LONG_WORD = re.compile(r"[\w+/=.:-]{20,}")
_REST_OF_KEY = re.compile(r"[\w.-]*\w|")
# detect-secrets' plugins that know a key by its form. The others go by keywords or entropy, and would take ids.
_VENDORS = (
    *("aws", "discord", "github_token", "gitlab_token", "jwt", "mailchimp", "openai", "pypi_token"),
    *("sendgrid", "slack", "square_oauth", "stripe", "telegram_token", "twilio"),
)
_NEWER_VENDORS = r"(?<![^\W_])(?:(?:[sr]k|hf|gsk|xai|pplx|npm|whsec|github_pat)[-_]|AIza|ya29\.)[\w-]{20}"
_PREFIX = re.compile(r"(?=.{20})(?:[a-z]{2,6}[-_](?:(?:live|test|proj|ant|pat)[-_])?|A[KS]IA|AIza|eyJ)|")
_CARD = re.compile(
    r"[2-6](?<!\d.)(?<!\d\..)\d{3}(?:\d{9,15}|([ -])(?:\d{4}\1\d{4}\1\d{4}|\d{6}\1\d{4,5}))(?!\d)"
)


class Secrets:
    """The secrets of one log. It learns from every conversation before it hides anything in one."""

    def __init__(self) -> None:
        self._stand_ins: dict[str, str] = {}
        self._forms = Counter[str]()
        self._taken: set[str] = set()
        self._own: dict[Hashable, list[str]] = defaultdict(list)  # By conversation.
        self._by_word: dict[str, list[str]] = defaultdict(
            list
        )  # The distinctive ones, by their longest word.

    def learn(self, place: Hashable, messages: list[Message]) -> None:
        if found := _secrets_in(messages):
            self._own[place] += found
            self._add(found)

    def hidden_in(self, place: Hashable, messages: list[Message]) -> list[Message]:
        if not self._stand_ins:
            return messages
        hide = self._hider("\n".join(_texts(messages)), self._own.get(place, []))
        return [_with_texts(message, hide) for message in messages] if hide else messages

    def hidden_in_tools(self, tools: list[Tool]) -> list[Tool]:
        """A key may stand in a description or a default."""
        text = to_json(tools)
        self._add(_known_by_form(text))
        return json.loads(hide(text)) if self._stand_ins and (hide := self._hider(text, [])) else tools

    def _add(self, secrets: Iterable[str]) -> None:
        for secret in secrets:
            if secret not in self._stand_ins:
                self._stand_ins[secret] = self._new_stand_in(secret)
                # "1234" is a secret only in the conversation that calls it one.
                if len(secret) >= 8 and not secret.isalpha():
                    self._by_word[max(_WORD.findall(secret), key=len)].append(secret)

    def _hider(self, text: str, own: list[str]) -> Callable[[str], str] | None:
        """A function that hides the secrets in any part of `text`, if it holds some."""
        known = [
            secret for word in self._by_word.keys() & _WORD.findall(text) for secret in self._by_word[word]
        ]
        pairs = {
            spelling: stand_in
            for secret in (*known, *own)
            for spelling, stand_in in zip(
                _spellings(secret), _spellings(self._stand_ins[secret]), strict=True
            )
        }
        for card in _CARD.finditer(text):  # A card may be grouped in one place and not in another.
            if stand_in := self._stand_ins.get(re.sub(r"\D", "", card[0])):
                pairs[card[0]] = re.sub(r"\d", "{}", card[0]).format(*stand_in)
        if not pairs:
            return None
        wanted = "|".join(map(re.escape, sorted(pairs, key=len, reverse=True)))
        return functools.partial(re.compile(_WHOLE.format(wanted)).sub, lambda found: pairs[found[0]])

    def _new_stand_in(self, secret: str) -> str:
        is_card = _CARD.fullmatch(secret) is not None
        # People name a card by its last four digits, so those stay.
        kept = [0, 1, *range(len(secret) - 4, len(secret))] if is_card else range(_PREFIX.match(secret).end())  # type: ignore[union-attr]
        is_hex = len(secret) >= 16 and re.fullmatch(r"[\da-fA-F-]+", secret) is not None
        choices = [
            letter if at in kept else _like(letter, at == 0, is_hex) for at, letter in enumerate(secret)
        ]
        form = " ".join(choices)
        for _ in range(1000):  # Only a short form can run out of stand-ins.
            self._forms[form] += 1
            stand_in = "".join(map(random.Random(f"{form}/{self._forms[form]}").choice, choices))
            is_new = stand_in != secret and stand_in not in self._taken
            if is_new and not (is_card and _passes_luhn(stand_in) != _passes_luhn(secret)):
                break
        self._taken.add(stand_in)
        return stand_in


def _texts(messages: list[Message]) -> Iterator[str]:
    for message in messages:
        yield from (message["content"], message.get("reasoning_content", ""))
        yield from (call["function"]["arguments"] for call in message.get("tool_calls", ()))


def _with_texts(message: Message, change: Callable[[str], str]) -> Message:
    changed: Any = message | {"content": change(message["content"])}
    if "reasoning_content" in message:
        changed["reasoning_content"] = change(message["reasoning_content"])
    if calls := message.get("tool_calls"):
        functions = [
            call["function"] | {"arguments": change(call["function"]["arguments"])} for call in calls
        ]
        changed["tool_calls"] = [call | {"function": f} for call, f in zip(calls, functions, strict=True)]
    return changed


def _secrets_in(messages: list[Message]) -> list[str]:
    policy, *others = texts = list(_texts(messages))
    found = [*_known_by_form(policy), *_known_by_form("\n".join(others))]
    for text in texts:
        lower = text.lower()
        if any(map(lower.__contains__, _MAY_NAME)):
            found += [*_in_fields(text), *_in_prose(_unescaped(text))]
    return [secret for secret in dict.fromkeys(found) if not _is_placeholder(secret.lower())]


def _is_placeholder(value: str) -> bool:
    """A mask is no secret, and neither is "password", which must stay the name of its argument."""
    is_name = re.fullmatch("[a-z_]+", value) and _NAME.search(value)
    return bool(is_name) or len(value) < 3 or not re.search(r"[^\W_x]", value) or value in _NOT_VALUES


def _unescaped(text: str) -> str:
    return re.sub(r'\\+(["/])', r"\1", re.sub(r"\\+[nrt]", "\n", text)) if "\\" in text else text


@functools.lru_cache(maxsize=128)  # Most conversations of a log repeat the same policy and tools.
def _known_by_form(text: str) -> tuple[str, ...]:
    text = _unescaped(text)
    lines = [line for key in _PRIVATE_KEY.findall(text) for line in key.split() if len(line) > 16]
    found = (*_cards(text), *_keys(text), *_IN_URL.findall(text), *lines)
    return tuple(secret for secret in found if not _is_placeholder(secret.lower()))


def _cards(text: str) -> Iterator[str]:
    """A number that fails the check digit counts too if it is called a card. It may be a real one, mistyped."""
    for card in _CARD.finditer(text):
        digits = re.sub(r"\D", "", card[0])
        if _passes_luhn(digits) or "card" in text[max(card.start() - 30, 0) : card.start()].lower():
            yield digits


def _keys(text: str) -> Iterator[str]:
    for word in _LONG_WORD.findall(" ".join(word for word in text.split() if len(word) >= 20)):
        if re.search("[A-Za-z0-9]{12}", word) and not word.isalpha():
            for key in (key for pattern in _vendors() for key in pattern.finditer(word)):
                if not (key.start() and word[key.start() - 1].isalnum()):
                    yield key[0] + _REST_OF_KEY.match(word, key.end())[0]  # type: ignore[index]


def _in_fields(text: str) -> Iterator[str]:
    """The values in JSON text whose keys call them secrets."""
    try:
        fields = list(leaves(json.loads(text)))
    except (ValueError, RecursionError):
        fields = []
    for key, value in fields:
        name = _NAME.search(re.sub("(?<=[a-z])(?=[A-Z])", "_", key).lower())
        if not name or type(value) not in (str, int) or (" " in str(value) and "pass" not in name[0]):
            continue
        if name["short"] or _looks_random(str(value)):
            yield str(value)


def _in_prose(text: str) -> Iterator[str]:
    """The values that the words before them call secrets: "my PIN is 1234", or "API_KEY=..."."""
    for named in _NAMED.finditer(text.replace("İ", "I").lower()):  # That letter's lower case is two.
        value = text[slice(*named.span("quoted" if named["quote"] else "bare"))]
        value = value if named["quote"] else re.sub(r"&\w+=.*|[.!?:)\]}>*]+$", "", value)
        is_odd = named["quote"] or re.search(r"\d|[a-z][A-Z]|\w[@#$%!]\w", value)
        if (is_odd and named["short"]) or _looks_random(value):
            yield value


def _looks_random(value: str) -> bool:
    """Tells an access token from a "token" that is a coin's name, and a secret from the word that follows "secret"."""
    return len(value) >= 8 and "://" not in value and bool(re.search(r"\d|(?:[a-z][A-Z].*){3}", value))


@functools.cache
def _vendors() -> list[re.Pattern[str]]:
    modules = [importlib.import_module(f"detect_secrets.plugins.{name}") for name in _VENDORS]
    lists = [getattr(plugin, "denylist", None) for module in modules for plugin in vars(module).values()]
    return [
        re.compile(_NEWER_VENDORS),
        *(p for found in lists if isinstance(found, list | tuple) for p in found),
    ]


def _spellings(value: str) -> tuple[str, ...]:
    """As it is, and as JSON writers escape it."""
    return value, to_json(value)[1:-1], json.dumps(value)[1:-1], value.replace("/", "\\/")


def _like(letter: str, is_first: bool, is_hex: bool) -> str:
    """The characters that may take a letter's place. A number must not gain a leading zero."""
    if letter.isdigit():
        return string.digits[1:] if is_first else string.digits
    if not letter.isalpha():
        return letter
    letters = "abcdef" if is_hex else string.ascii_lowercase
    return letters.upper() if letter.isupper() else letters


def _passes_luhn(digits: str) -> bool:
    weighted = (int(digit) * (1 + at % 2) for at, digit in enumerate(reversed(digits)))
    return sum(number // 10 + number % 10 for number in weighted) % 10 == 0
