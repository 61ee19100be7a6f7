"""Other names and words for the same thing, made by rules."""

import random
import re
from collections.abc import Callable, Iterator

# Words in one row can stand for each other in a name.
_VERBS = (
    ("get", "fetch", "retrieve", "obtain"),
    ("find", "search", "locate", "seek"),
    ("calculate", "compute", "evaluate", "derive", "calc"),
    ("create", "make", "produce", "generate", "build"),
    ("update", "modify", "change", "edit"),
    ("delete", "remove", "erase"),
    ("cancel", "revoke", "annul"),
    ("book", "reserve"),
    ("check", "inspect", "examine"),
    ("analyze", "assess", "study"),
    ("convert", "transform"),
    ("predict", "forecast", "estimate"),
    ("send", "dispatch", "transmit"),
    ("buy", "purchase"),
    ("run", "perform", "execute"),
    ("list", "enumerate"),
)
_NOUNS = (
    ("info", "details", "facts", "information"),
    ("id", "identifier", "ref"),
    ("name", "label", "title"),
    ("location", "place", "site"),
    ("city", "town"),
    ("country", "nation"),
    ("type", "kind", "category"),
    ("number", "num", "count"),
    ("amount", "quantity"),
    ("price", "cost"),
    ("date", "day"),
    ("start", "begin"),
    ("end", "finish"),
    ("user", "customer", "client"),
    ("company", "firm", "business"),
    ("velocity", "speed"),
    ("duration", "period"),
    ("initial", "starting"),
    ("max", "highest"),
    ("min", "lowest"),
    ("query", "terms"),
    ("movie", "film"),
    ("item", "article"),
    ("reason", "cause"),
)
_TOOL_FORMS = ("{}_service", "{}_handler", "do_{}", "{}_op", "api_{}")
_ARGUMENT_FORMS = ("{}_value", "input_{}", "the_{}", "{}_arg", "given_{}")
_DESCRIPTION_FORMS = ("Purpose: {}", "What this does: {}", "Use it for the following. {}")
_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[^\W\d_A-Z]+|\d+")

STYLES: tuple[Callable[[list[str]], str], ...] = (
    "_".join,
    "-".join,
    lambda parts: "".join([*parts[:1], *map(str.capitalize, parts[1:])]),
    lambda parts: "".join(map(str.capitalize, parts)),
    lambda parts: "_".join(parts).upper(),
)


def words(text: str) -> list[str]:
    """The lower-case words of a sentence, or of a name in any style."""
    return [word.lower() for word in _WORD.findall(text)]


def same(a: str, b: str) -> bool:
    """Whether two names or sentences differ only in their style."""
    return words(a) == words(b)


def other_tool_names(name: str, rng: random.Random) -> Iterator[str]:
    """Names that mean the same as `name`, the most natural first."""
    return _other_names(name, _VERBS + _NOUNS, _TOOL_FORMS, rng)


def other_argument_names(name: str, rng: random.Random) -> Iterator[str]:
    return _other_names(name, _NOUNS, _ARGUMENT_FORMS, rng)


def reword(description: str, rng: random.Random) -> str:
    """The same meaning in another frame, and with another opening verb where one is known."""
    first, space, rest = description.partition(" ")
    verb = first.lower().removesuffix("s")
    if (other := _synonym(verb, _VERBS, rng)) != verb:
        first = other.capitalize()
    return rng.choice(_DESCRIPTION_FORMS).format(first + space + rest)


def meaning(text: str) -> set[str]:
    """The words that say what a name or sentence is about, with synonyms and plurals merged."""
    stems = {word.removesuffix("s") for word in words(text) if len(word) > 3}
    return {_NOUN_OF.get(stem, stem) for stem in stems - _EMPTY_WORDS}


_NOUN_OF = {word.removesuffix("s"): row[0] for row in _NOUNS for word in row}
_EMPTY_WORDS = {"given", "based", "specific", "specified", "with", "from", "that", "thi", "using", "about"}
_EMPTY_WORDS |= {verb for row in _VERBS for verb in row}


def _synonym(word: str, table: tuple[tuple[str, ...], ...], rng: random.Random) -> str:
    others = [other for row in table if word in row for other in row if other != word]
    return rng.choice(others) if others else word


def _other_names(
    name: str, table: tuple[tuple[str, ...], ...], forms: tuple[str, ...], rng: random.Random
) -> Iterator[str]:
    parts = words(name) or [name]
    swapped = [_synonym(part, table, rng) for part in parts]
    if swapped != parts:
        yield "_".join(swapped)
    for form in rng.sample(forms, len(forms)):
        yield form.format("_".join(swapped))
