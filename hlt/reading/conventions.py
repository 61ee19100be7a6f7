"""What is known about a whole log, beyond any one conversation: from the config, and from the log itself."""

import dataclasses
import functools
import itertools
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from hlt import console
from hlt.chat.messages import Conversation, calls_of
from hlt.errors import UserError
from hlt.reading import cues, is_id, leaves, text_of
from hlt.reading.quantities import readings_of

_SURVEYED = 2000  # conversations, so that memory does not grow with the log
_SURVEYED_CHARACTERS = 20_000_000
_LONGEST_NAME = 6  # words
_WORD = re.compile(r"\w+")
# Chinese, Japanese, Korean and Thai words have no boundaries to look for.
_SPACED = r"[^\W\u0e00-\u0e7f\u3040-\ud7af]"
_WORD_START = re.compile(rf"(?<!{_SPACED})\w|(?!{_SPACED})\w")
_INSIDE_WORD = re.compile(rf"(?<={_SPACED}){_SPACED}")


class Names:
    """The values that an argument is known to take, such as cities, indexed to be found in text."""

    def __init__(self, values: Iterable[Any] = ()) -> None:
        self._by_opening: dict[str, dict[str, str]] = {}
        for value in values:
            self.add(value)

    def add(self, value: Any, spelling: str = "") -> None:
        """Adds a name, or another lower-case spelling of it."""
        name = value.strip().lower() if isinstance(value, str) else ""
        if len(name) > 1 and name.count(" ") < _LONGEST_NAME and not (readings_of(name) or is_id("", name)):
            spelling = spelling or name
            self._by_opening.setdefault(spelling[:2], {}).setdefault(spelling, name)

    def find(self, text: str) -> Iterator[tuple[int, int, str]]:
        """The names in lower-case text, each after its span. Spans may overlap."""
        starts = _word_starts(text)
        for opening in starts.keys() & self._by_opening.keys():
            for spelling, name in self._by_opening[opening].items():
                for at in starts[opening] if spelling in text else ():
                    if text.startswith(spelling, at) and not _INSIDE_WORD.match(text, at + len(spelling)):
                        yield at, at + len(spelling), name


@functools.lru_cache(maxsize=256)
def _word_starts(text: str) -> dict[str, list[int]]:
    """Where the words start, by their first two characters."""
    starts = defaultdict(list)
    for match in _WORD_START.finditer(text):
        starts[text[match.start() : match.start() + 2]].append(match.start())
    return starts


@dataclasses.dataclass(frozen=True)
class Conventions:
    failure_patterns: tuple[re.Pattern[str], ...] = ()  # A result that holds one is a failure.
    read_only_tools: tuple[str, ...] = ()  # Names, in which * stands for any text.
    names: Mapping[str, Names] = dataclasses.field(default_factory=dict)  # By argument.
    english: float = 1.0  # The share of the conversations that are in English.


def survey(
    conversations: Iterable[Conversation], failure_patterns: str = "", read_only_tools: str = ""
) -> tuple[Conventions, Iterator[Conversation]]:
    """A log's conventions, from the config's two lists and its first conversations, and the whole log again."""
    patterns = tuple(map(_compiled, _listed(failure_patterns)))
    rest, first, size = iter(conversations), list[Conversation](), 0
    for conversation in rest:
        first.append(conversation)
        size += sum(len(message["content"]) for message in conversation.messages)
        if len(first) == _SURVEYED or size > _SURVEYED_CHARACTERS:
            break
    languages = Counter(cues.is_english(_user_text(conversation)) for conversation in first)
    english = languages[True] / (languages[True] + languages[False]) if languages[False] else 1.0
    if english < 0.5:
        console.warn(
            f"{1 - english:.0%} of the conversations are in a language other than English. Ids, numbers, error flags "
            "and retries are still read, but most claims, objections, refusals and error texts will be missed. Name "
            "your tools' error texts in data.failure_patterns, and their lookups in data.read_only_tools."
        )
    conventions = Conventions(patterns, _listed(read_only_tools), _names_in(first), english)
    return conventions, itertools.chain(first, rest)


def _listed(text: str) -> tuple[str, ...]:
    """The entries between commas. A comma in braces, as in the pattern `x{1,3}`, belongs to its entry."""
    return tuple(filter(None, map(str.strip, re.split(r",(?!\d*\})", text))))


def _compiled(pattern: str) -> re.Pattern[str]:
    try:
        return re.compile(pattern, re.I)
    except re.error as error:
        raise UserError(f"data.failure_patterns holds {pattern!r}, which is no pattern: {error}.") from None


def _user_text(conversation: Conversation) -> str:
    return " ".join(message["content"] for message in conversation.messages if message["role"] == "user")


def _names_in(conversations: list[Conversation]) -> dict[str, Names]:
    """The values that the calls give each argument."""
    values: dict[str, Counter[str]] = defaultdict(Counter)
    idle_words = Counter[str]()  # In how many conversations a user says a word that no call or result holds.
    for conversation in conversations:
        calls = [call.arguments for message in conversation.messages for call in calls_of(message)]
        for key, value in dict.fromkeys((k, v.lower()) for k, v in leaves(calls) if isinstance(v, str)):
            values[key][value] += 1
        data = text_of(m for m in conversation.messages if "tool_calls" in m or m["role"] == "tool")
        idle_words.update(set(_WORD.findall(_user_text(conversation).lower())) - set(_WORD.findall(data)))
    names: dict[str, Names] = defaultdict(Names)
    for key, counts in values.items():
        if sum(uses for value, uses in counts.items() if value.count(" ") > 3) > counts.total() / 5:
            continue  # The argument is free text.
        for value, uses in counts.most_common():
            # A song called "Help" must not turn every "thanks for your help" into a request.
            for spelling in (value.strip(), *_short_forms(value)):
                if idle_words[spelling] <= 2 * uses + 1:
                    names[key].add(value, spelling)
    return dict(names)


def _short_forms(name: str) -> list[str]:
    """How people shorten a name of two words: "sf" and "san fran" for "san francisco"."""
    first, _, last = name.partition(" ")
    return [first[0] + last[0], f"{first} {last[:4]}"] if first.isalpha() and last.isalpha() else []
