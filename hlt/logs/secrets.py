"""Finds credentials and card numbers in text: by their form, or by the name that they are given."""

import functools
import importlib
import json
import re
from collections.abc import Iterator

from hlt.reading import leaves

CARD = re.compile(
    r"[2-6](?<!\d.)(?<!\d\..)\d{3}(?:\d{9,15}|([ -])(?:\d{4}\1\d{4}\1\d{4}|\d{6}\1\d{4,5}))(?!\d)"
)

# detect-secrets' plugins that know a key by its form. The others go by keywords or entropy, and would take ids.
_VENDORS = (
    *("aws", "discord", "github_token", "gitlab_token", "jwt", "mailchimp", "openai", "pypi_token"),
    *("sendgrid", "slack", "square_oauth", "stripe", "telegram_token", "twilio"),
)
_NEWER_VENDORS = r"(?<![^\W_])(?:(?:[sr]k|hf|gsk|xai|pplx|npm|whsec|github_pat)[-_]|AIza|ya29\.)[\w-]{20}"
_IN_URL = re.compile(r"://[^\s:/@]*:([^\s/@]+)@")
_PRIVATE_KEY = re.compile(r"PRIVATE KEY(?: BLOCK)?-----([\w+/=\s]+)")
_LINE_NUMBER = re.compile(r"^ *\d+ ?(?:[→:|-]|\\u2192)", re.M)  # as file viewers and grep print them
_CURLY_QUOTE = re.compile(r"(?:[\u2018-\u201e«»]|\\+u201[89a-e])(?!(?<=\w\u2019)\w)")  # and no apostrophe

_MAY_NAME = ("pass", "pwd", "pin", "cv", "otp", "sec", "token", "cred", "auth", "cookie", "key", "bearer")
_NAME = r"""(?:(?P<password>pass(?:word|wd|phrase|code)|pwd)
    | (?<![a-z])(?P<code>pin(?:[_ -]?(?:code|number))?|cv[vc]2?|otp|security[_ -]?code)
    | (?:api|access|private|secret|account|auth)[_ -]?key|secret|token|credentials?|authorization|bearer|cookie)"""
_KEY = re.compile(f"{_NAME}$", re.X)
# It only looks ahead at the value, which may be the real name: "the bearer token is ...".
_PHRASE = re.compile(
    rf"""{_NAME}["'`*]*(?:\ for(?:\ \S+){{1,3}}?(?=\ is))?(?:\ (?:is|was|to|\w+\ be))?[:=\ ][:=\s*]{{0,4}}
    (?:(?:bearer|basic)\ )?(?=(?P<quote>["'`])(?P<quoted>[^\s"'`]+)(?P=quote)|(?P<bare>[^\s"'`{{\[<(,;]+))""",
    re.X,
)
_DATE_OR_ADDRESS = re.compile(r"\d+[-/.]\d+[-/.]\d|[\w.+-]+@[\w-]+\.[a-z]|\w+://")
_PLACEHOLDER = re.compile(r".{0,2}|[\W_x]+|null|none|true|false|string|required|invalid|\W*redacted\W*", re.S)


def secrets_in(texts: list[str]) -> list[str]:
    """Those of one conversation, whose first text tends to be the policy."""
    found = [*known_by_form(texts[0]), *known_by_form("\n".join(texts[1:]))]
    for text in texts:
        if any(map(text.lower().__contains__, _MAY_NAME)):  # This is much faster than the patterns.
            found += filter(_is_value, (*_in_fields(text), *_in_prose(_unescaped(text))))
    return list(dict.fromkeys(found))


@functools.lru_cache(maxsize=32)  # Most conversations of a log repeat the same policy and tools.
def known_by_form(text: str) -> tuple[str, ...]:
    text = _unescaped(text)
    keys = _PRIVATE_KEY.findall(_LINE_NUMBER.sub("", text)) if "PRIVATE KEY" in text else ()
    lines = [line for key in keys for line in key.split() if len(line) > 16]
    return tuple(filter(_is_value, (*_cards(text), *_keys(text), *_IN_URL.findall(text), *lines)))


def passes_luhn(digits: str) -> bool:
    weighted = (int(digit) * (1 + at % 2) for at, digit in enumerate(reversed(digits)))
    return sum(number // 10 + number % 10 for number in weighted) % 10 == 0


def _cards(text: str) -> Iterator[str]:
    """A number that fails the check digit counts too if it is called a card. It may be a real one, mistyped."""
    for card in CARD.finditer(text):
        digits = re.sub(r"\D", "", card[0])
        if passes_luhn(digits) or "card" in text[max(card.start() - 30, 0) : card.start()].lower():
            yield digits


def _keys(text: str) -> Iterator[str]:
    """The vendors' patterns are slow, so they see only long words. Some match only the start of a key."""
    for word in re.findall(r"[\w+/=.:-]{20,}", " ".join(word for word in text.split() if len(word) >= 20)):
        for pattern in _vendors() if re.search("[A-Za-z0-9]{12}", word) else ():
            for key in pattern.finditer(word):
                if not word[key.start() - 1 : key.start()].isalnum():
                    yield key[0] + re.split("[+/=:]", word[key.end() :], maxsplit=1)[0].rstrip(".-")


@functools.cache
def _vendors() -> list[re.Pattern[str]]:
    patterns = [re.compile(_NEWER_VENDORS)]
    for name in _VENDORS:
        for plugin in vars(importlib.import_module(f"detect_secrets.plugins.{name}")).values():
            if isinstance(listed := getattr(plugin, "denylist", None), list | tuple):
                patterns += listed
    return patterns


def _in_fields(text: str) -> Iterator[str]:
    """The values in JSON text whose keys call them secrets."""
    try:
        fields = [(key, str(value)) for key, value in leaves(json.loads(text))]
    except (ValueError, RecursionError):
        return
    for key, value in fields:
        name = _KEY.search(re.sub("(?<=[a-z])(?=[A-Z])", "_", key).lower())
        if name and (name["password"] or _fits(name, value)):
            yield value


def _in_prose(text: str) -> Iterator[str]:
    """The values that the words before them call secrets: "my PIN is 1234", or "API_KEY=..."."""
    for phrase in _PHRASE.finditer(text.replace("İ", "I").lower()):  # That letter's lower case is two.
        value = text[slice(*phrase.span("quoted" if phrase["quote"] else "bare"))]
        value = value if phrase["quote"] else re.sub(r"&\w+=.*|[.!?:)\]}>*]+$", "", value)
        is_no_word = phrase["quote"] or re.search(r"\d|[a-z][A-Z]|\w[@#$%!]\w", value)
        if (is_no_word if phrase["password"] else _fits(phrase, value)) and not _DATE_OR_ADDRESS.match(value):
            yield value


def _fits(name: re.Match[str], value: str) -> bool:
    """Tells a PIN from a pin on a map, and an access token from a "token" that is a coin's name."""
    if name["code"]:
        return value.isdigit()
    return len(value) >= 8 and " " not in value and bool(re.search(r"\d|(?:[a-z][A-Z]\w*?){3}", value[:200]))


def _is_value(text: str) -> bool:
    """A mask is no secret, and neither is "password", which must stay the name of its argument."""
    return not (_PLACEHOLDER.fullmatch(text.lower()) or (re.fullmatch("[a-z_]+", text) and _KEY.search(text)))


def _unescaped(text: str) -> str:
    text = _CURLY_QUOTE.sub('"', text) if "\\u" in text or not text.isascii() else text
    return re.sub(r'\\+(["/])', r"\1", re.sub(r"\\+[nrt]", "\n", text)) if "\\" in text else text
