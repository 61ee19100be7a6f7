"""Follows one argument of a call back through the conversation: where its value was said, and its rivals.

A rival is another value that could fill the same argument: another time for a time, another option of an enum,
an id of the same shape, or a name that the log has used for that argument elsewhere.
"""

import dataclasses
import difflib
import functools
import re
from collections import Counter
from collections.abc import Iterator
from typing import Any

from hlt import reading
from hlt.chat import json_schema
from hlt.chat.messages import Call, Schema
from hlt.reading import holds, leaves, spell, vocabulary
from hlt.reading.conventions import Names
from hlt.reading.quantities import Mention, Readings, agree, quantities, readings_of
from hlt.reading.transcript import Transcript

_EMAIL = r"[\w.+-]{1,64}@[\w-]+(?:\.[\w-]+)+"
_FILE = re.compile(r"[\w./-]+(\.[a-z]{1,4})")
_PREFIXED = re.compile(r"(#?[a-z]{1,4}|\D*[-_#]|)(\d+)")
_RUN = re.compile(r"[a-z0-9]+")
_WORD = re.compile(r"[^\W\d_]+")
_YES_OR_NO = frozenset(("yes", "no", "true", "false", "none", "any", "all", "other", "on", "off"))
_UNIT = re.compile(r"[ -]?([^\W\d_]+)(?: ([^\W\d_]{4,}))?")
_FILLERS = {"the", "and", "for", "that", "with", "from", "please", "instead"}
_PROPER_NAME = re.compile(r"(?<=[a-z] )(?:\d+ )?[A-Z][^\W\d_]+(?:[ -](?!I\b)[A-Z][^\W\d_]*)*")
_SAME_UNITS = (
    {"peop", "pers", "gues", "adul", "pass", "trav", "seat", "tick"},
    {"mone", "amou", "doll", "buck", "euro"},
)
_LEAD = re.compile(r"([^\W\d_]+?)(?: (?:the|an?))?[ :$#]{1,2}$")
_YEAR = re.compile(r",? (\d{4})\b")
_ISO_DATE = re.compile(r"(\d{4})-\d\d-\d\d(?:[T ][\d:.+Z-]+)?")
_MOST_WORDS = 8  # in a value; a longer one could be worded in other ways
_QUANTITY_WITHIN = 60  # messages that are searched for a time or a number in another spelling
_STEM = 4  # letters that two forms of a word share


@dataclasses.dataclass(frozen=True)
class Slot:
    """One scalar argument of a call, at any depth."""

    transcript: Transcript
    call: Call
    key: str
    value: Any
    schema: Schema

    @functools.cached_property
    def readings(self) -> Readings:
        return readings_of(self.value)

    @property
    def is_count(self) -> bool:
        return "number" in self.readings and not self._shape

    @property
    def is_code(self) -> bool:
        """Whether the value is an id, an email address or a file name, whose rivals have its shape."""
        return self._shape is not None

    def mentions(self, turn: int, prose: str | None = None) -> tuple[list[Mention], list[Mention]]:
        """Where a turn's prose, or `prose` in its place, states the value, and where it states a rival."""
        same: list[Mention] = []
        rivals: list[Mention] = []
        for mention in self._candidates(turn, prose or self.transcript.prose(turn)):
            (same if mention.means(self.value) else rivals).append(mention)
        return same, rivals

    def unknown_names(self, turn: int) -> list[Mention]:
        """The capitalised phrases of a turn, any of which may be a rival that no call has used yet."""
        written = self.transcript.messages[turn]["content"]
        if self.readings or self.is_code or "enum" in self.schema or spell(self.value).islower():
            return []
        prose = written.lower()
        known = [*self._candidates(turn, prose), *quantities(prose, self.transcript.today)]
        return [
            Mention(turn, *name.span(), name[0].lower())
            for name in _PROPER_NAME.finditer(written)
            if not any(other.start <= name.start() and name.end() <= other.end for other in known)
            and not _abbreviates(name[0].lower(), spell(self.value).lower())
        ]

    def is_in(self, turn: int) -> bool:
        """Whether a turn holds the value, in prose, in a call or in a result."""
        prose = self.transcript.prose(turn)
        if self.is_count and prose:  # The 3 of "3 pm" is no count.
            return bool(self.mentions(turn)[0])
        if holds(self.transcript.texts[turn], self.value):
            return True
        return bool(prose) and not self.is_code and bool(self.mentions(turn)[0])

    def is_determined(self, turn: int) -> bool:
        """Whether what comes before `turn` leaves one right way to write the value."""
        log, value = self.transcript, self.value
        if isinstance(value, bool) or value == self.schema.get("default"):
            return True
        if isinstance(value, str) and (date := _ISO_DATE.fullmatch(value)):
            return log.holds(date[1], turn)  # "May 3" or "tomorrow" fixes a date once the year is known.
        # "Just me" is 1, and a run that was judged right may have done sums.
        is_sum = log.conversation.success is True and not isinstance(value, str)
        if self.readings and not (self.is_count and (is_sum or spell(value) in ("0", "1"))):
            # A quantity may be respelt, but not made up. A date's order of day and month is anyone's guess.
            recent = reversed(range(max(turn - _QUANTITY_WITHIN, 0), turn))
            is_respelt = "date" not in self.readings and any(map(self.is_in, recent))
            may_be_chance = self.is_count and len(spell(value)) <= 2
            return is_respelt or (not may_be_chance and log.holds(value, turn))
        if not isinstance(value, str) or self.readings or value in self.schema.get("enum", ()):
            return True
        return bool(re.fullmatch("[A-Z]{2,5}", value)) or _is_copied(log, value, turn)

    def is_named_in(self, text: str) -> bool:
        """Whether lower-case text has a word by which the schema knows the argument."""
        return not self.stems.isdisjoint(word.removesuffix("s")[:_STEM] for word in _WORD.findall(text))

    def word_before(self, mention: Mention) -> str:
        prose = self.transcript.prose(mention.turn)
        before = _LEAD.search(prose, max(mention.start - 24, 0), mention.start)
        return before[1] if before else ""

    def units(self, mention: Mention) -> set[str]:
        """The stems of the words after a number, which tell "2 hotel rooms" from "2 nights"."""
        prose = self.transcript.prose(mention.turn)
        after = _UNIT.match(prose, mention.end)
        # "One" is often a pronoun, as in "one that has", or part of a word, as in "one way flight".
        found = after.groups()[: 1 if mention.text == "one" else 2] if after else ()
        return _stems([*found, "money" * prose.endswith(("$", "€", "£"), 0, mention.start)])

    @functools.cached_property
    def stems(self) -> set[str]:
        """The stems of the words by which the schema knows the argument."""
        described = _WORD.findall(str(self.schema.get("description", "")).lower())[:4]
        return _stems([*reading.words(self.key), *described])

    def _candidates(self, turn: int, prose: str) -> Iterator[Mention]:
        if self._shape:
            yield from (Mention(turn, *match.span(), match[0]) for match in self._shape.finditer(prose))
        elif self.readings:
            for found in quantities(prose, self.transcript.today):
                year = "weekday" in self.readings and _YEAR.match(prose, found.end)
                other_year = year and year[1] not in spell(self.value)  # A birthday is no rival of a booking.
                if agree(found.readings, self.readings) is not None and not other_year:
                    yield Mention(turn, found.start, found.end, found.text, found.readings)
        else:
            end_of_last, written = 0, self.transcript.messages[turn]["content"]
            spans = {span for names in self._names for span in names.find(prose)}
            for start, end, name in sorted(spans, key=lambda span: (span[0], -span[1], span[2])):
                # "LA" and "LAS" stand for something, but "la" and "Las" are words.
                needs_capitals = end - start < 4 and (end - start < len(name) or spell(self.value).isupper())
                if start >= end_of_last and not (needs_capitals and not written[start:end].isupper()):
                    end_of_last = end
                    yield Mention(turn, start, end, name)

    @functools.cached_property
    def _shape(self) -> re.Pattern[str] | None:
        text = spell(self.value).lower()
        long_id = text.isdigit() and len(text) > 3 and reading.is_id(self.key, self.value)
        return _shape_of(text) if long_id or not self.readings else None

    @functools.cached_property
    def _names(self) -> list[Names]:
        if options := tuple(option for option in self.schema.get("enum", ()) if isinstance(option, str)):
            return [_options(options)]
        sources = (self.transcript.names, self.transcript.conventions.names)
        return [Names([self.value]), *(known[self.key] for known in sources if self.key in known)]


def _is_copied(log: Transcript, value: str, turn: int) -> bool:
    """A stray space, or a name typed without its capital, is a slip that no model should have to match."""
    source = next(log.turns_with(value, turn), None)
    if source is None or value != value.strip() or len(value.split()) > _MOST_WORDS:
        return False
    written = log.messages[source]["content"]
    lost_capital = value.islower() and value not in written and value.title() in written
    return not lost_capital or log.conversation.success is True


def _stems(words: list[str]) -> set[str]:
    stems = {word.removesuffix("s")[:_STEM] for word in set(words) - _FILLERS if word and len(word) > 2}
    return stems.union(*(group for group in _SAME_UNITS if group & stems))


def slots_of(transcript: Transcript, call: Call) -> list[Slot]:
    """The arguments that can have rivals. Flags and free text cannot."""
    found = scalars(call.arguments, transcript.schema(call.name))
    return [
        Slot(transcript, call, key, value, schema)
        for key, value, schema in found
        if spell(value).strip().lower() not in {*_YES_OR_NO, ""} and spell(value).count(" ") < _MOST_WORDS
    ]


def scalars(value: Any, schema: Schema, key: str = "") -> Iterator[tuple[str, Any, Schema]]:
    """Every scalar in a JSON value, with its nearest key and its own schema."""
    if isinstance(value, dict):
        for name, inner in value.items():
            yield from scalars(inner, json_schema.member(schema, name), name)
    elif isinstance(value, list):
        for inner in value:
            yield from scalars(inner, json_schema.member(schema), key)
    elif value is not None:
        yield key, value, schema


def is_used(mention: Mention, call: Call, except_as: str | None = None) -> bool:
    """Whether a call passes the mentioned value, perhaps mistyped, under any key but `except_as`."""
    values = [value for key, value in leaves(call.arguments) if key != except_as]
    is_name = not mention.readings and not any(map(str.isdigit, mention.text))
    names = [value.lower() for value in values if is_name and isinstance(value, str)]
    return any(map(mention.means, values)) or any(_abbreviates(mention.text, name) for name in names)


def _abbreviates(said: str, name: str) -> bool:
    """Whether words may be a name mistyped or cut short: "nyc" for "new york", "philly" for "philadelphia"."""
    parts, spoken = _WORD.findall(name), _WORD.findall(said)
    initials = "".join(part[0] for part in parts)
    if len(spoken) == 1 and len(said) < 4:
        return (len(parts) > 1 and said.startswith(initials)) or name.startswith(said)
    is_cut = bool(spoken) and all(any(part.startswith(word[:_STEM]) for part in parts) for word in spoken)
    return is_cut or difflib.SequenceMatcher(None, said, name).ratio() > 0.88


@functools.lru_cache(maxsize=1024)
def _options(options: tuple[str, ...]) -> Names:
    """The ways to name each option of an enum: in full, or by a first word that no other option has."""
    # People use verbs too freely for "book" to be a choice between the options "check" and "book".
    vague = _YES_OR_NO | vocabulary("lookup_verbs", "overwriting_verbs", "other_verbs")
    counts = Counter(word for option in options for word in set(_WORD.findall(option.lower())))
    names = Names()
    for option in map(str.lower, options):
        own = [word for word in _WORD.findall(option)[:1] if counts[word] == 1 and len(word) > 4]
        for spelling in {option, option.replace("_", " "), *own} - vague:
            names.add(option, spelling)
    return names


@functools.lru_cache(maxsize=4096)
def _shape_of(value: str) -> re.Pattern[str] | None:
    """A pattern for the ids, addresses or file names that look like this one. None for any other text."""
    if re.fullmatch(_EMAIL, value):
        body = _EMAIL
    elif file := _FILE.fullmatch(value):
        body = rf"[\w./-]{{1,200}}{re.escape(file[1])}"
    elif " " in value or not value.isascii() or not any(map(str.isdigit, value)):
        return None
    elif prefixed := _PREFIXED.fullmatch(value):
        digits = r"\d+" if prefixed[1] else rf"\d{{{len(value)}}}"
        body = re.escape(prefixed[1]) + digits
    else:
        pieces = re.split(f"({_RUN.pattern})", value)
        body = "".join(_shape_of_run(p) if _RUN.fullmatch(p) else re.escape(p) for p in pieces)
    return re.compile(rf"(?<![a-z0-9_-]){body}(?![a-z0-9_]|-\w)")


def _shape_of_run(run: str) -> str:
    if run.isalpha():
        return "[a-z]+"
    return r"\d+" if run.isdigit() else rf"(?=[a-z]*\d)(?=\d*[a-z])[a-z0-9]{{{len(run)}}}"
