"""Finds times, dates and numbers as people type them, so that "half past 3 pm" can be matched with "15:30"."""

import contextlib
import dataclasses
import datetime
import functools
import re
from typing import Any

from hlt.reading import holds, spell

# Each entry lists one month, weekday or number in English, German, French, Spanish, Italian and Portuguese.
# Spellings that are everyday English words are left out.
_MONTHS = (
    "january jan januar janvier enero gennaio janeiro",
    "february feb februar février febrero febbraio fevereiro",
    "march mar märz mars marzo março",
    "april apr avril abril aprile",
    "may mai mayo maggio maio",
    "june jun juni juin junio giugno junho",
    "july jul juli juillet julio luglio julho",
    "august aug août agosto",
    "september sep sept septembre septiembre settembre setembro",
    "october oct oktober octobre octubre ottobre outubro",
    "november nov novembre noviembre novembro",
    "december dec dezember décembre diciembre dicembre dezembro",
)
_WEEKDAYS = (
    "monday montag lundi lunes lunedì segunda-feira",
    "tuesday dienstag mardi martes martedì terça-feira",
    "wednesday mittwoch mercredi miércoles mercoledì quarta-feira",
    "thursday donnerstag jeudi jueves giovedì quinta-feira",
    "friday freitag vendredi viernes venerdì sexta-feira",
    "saturday samstag samedi sábado sabato",
    "sunday sonntag dimanche domingo domenica",
)
_NUMBERS = (
    "zero",
    "one eins uno",
    "two zwei deux dos dois duas",
    "three drei trois tres tre três",
    "four vier quatre cuatro quattro quatro",
    "five fünf cinq cinco cinque",
    "six sechs seis sei",
    "seven sieben siete sette sete",
    "eight acht huit ocho otto oito",
    "nine neun neuf nueve nove",
    "ten zehn dix diez dieci dez",
    "eleven",
    "twelve",
)
_DAYS_AHEAD = ("today tonight heute aujourd'hui hoy oggi hoje", "tomorrow demain domani amanhã", "übermorgen")


def _numbered(entries: tuple[str, ...], first: int = 0) -> dict[str, int]:
    return {word: number for number, entry in enumerate(entries, first) for word in entry.split()}


_MONTH, _WEEKDAY, _NUMBER = _numbered(_MONTHS, 1), _numbered(_WEEKDAYS), _numbered(_NUMBERS)
_AHEAD = _numbered(_DAYS_AHEAD) | {"day after tomorrow": 2}
_MINUTES = {"half past": 30, "quarter past": 15, "quarter to": -15}
_HOUR = rf"(?:[01]?\d|2[0-3]|{'|'.join(entry.split()[0] for entry in _NUMBERS[1:])})"
_PART_OF_DAY = "morning|afternoon|evening|night"
_ORDINAL = "(?:st|nd|rd|th)"
# The first alternative that fits wins, so a bare number comes last.
_QUANTITY = re.compile(
    rf"""(?<![a-z0-9])(?<![a-z0-9][-_])(?:
      (?P<year>\d{{4}})[-/年](?P<iso_month>\d\d?)[-/月](?P<iso_day>\d\d?)(?:日|t(?=\d)|(?!\d))
    | (?P<first>\d\d?)(?:[./](?P<second>\d\d?)[./]\d{{4}}|月(?P<cjk_day>\d\d?)[日号])
    | (?P<month>{"|".join(_MONTH)})\.?\ (?:the\ )?(?P<day>\d\d?){_ORDINAL}?(?![a-z0-9]|:\d)
    | (?:the\ )?(?P<day_first>\d\d?)(?:{_ORDINAL}|\.|er)?\ (?:of\ |de\ )?(?P<month_last>{"|".join(_MONTH)})\b
    | (?:the\ )?(?P<ordinal>\d\d?){_ORDINAL}\b(?:\ of\ this\ month)?
    | (?:(?:next|this)\ )?(?P<weekday>{"|".join(_WEEKDAY)})\b(?:\ (?:next|this)\ week)?
    | (?:later\ |the\ )?(?P<ahead>{"|".join(map(re.escape, _AHEAD))})\b
    | (?P<noon>noon|midday|midnight)\b
    | (?:(?P<part_first>{_PART_OF_DAY})\ )?(?:(?P<fraction>{"|".join(map(re.escape, _MINUTES))})\ )?
      (?P<hour>{_HOUR})(?:(?:[:h]|\.(?=\d\d\ ?(?:[ap]m|uhr)))(?P<minute>[0-5]\d)(?::\d\d)?)?
      (?P<clock>\ ?o.?clock|\ uhr|h\b|[時点시])?
      (?:\ ?(?P<half>[ap])\.?m\b|\ (?:in\ the|at)\ (?P<part_last>{_PART_OF_DAY}))?(?![a-z0-9]|[.,]\d)
    | (?P<number>\d+(?:,\d{{3}})*(?:\.\d+)?(?![a-z0-9])|(?:{"|".join(_NUMBER)})\b)
    )""",
    re.X,
)

# What a quantity may mean on each scale, finest scale first. "At 7" is {"time": {7 * 60, 19 * 60}}.
Readings = dict[str, frozenset[Any]]


@dataclasses.dataclass(frozen=True)
class Mention:
    """A value as a turn states it."""

    turn: int
    start: int  # The span, in the turn's lower-case prose.
    end: int
    text: str  # For a name, its full spelling.
    readings: Readings = dataclasses.field(default_factory=dict, compare=False)  # Only a quantity has any.

    def means(self, value: Any) -> bool:
        if self.readings:
            return bool(agree(self.readings, readings_of(value)))
        spelt, mine = spell(value).strip().lower().replace("_", " "), self.text.replace("_", " ")
        return holds(spelt, mine) or holds(mine, spelt)


def agree(first: Readings, second: Readings) -> bool | None:
    """Whether two quantities can be the same. None if they share no scale, as a time and a date do not."""
    scale = next((scale for scale in first if scale in second), None)
    return None if scale is None else bool(first[scale] & second[scale])


@functools.lru_cache(maxsize=4096)
def quantities(text: str, today: datetime.date | None = None) -> tuple[Mention, ...]:
    """The quantities in lower-case text, as turn 0. "Tomorrow" is one only if `today` is known."""
    found = ((match, _read(match, today)) for match in _QUANTITY.finditer(text))
    return tuple(Mention(0, *match.span(), match[0], readings) for match, readings in found if readings)


@functools.lru_cache(maxsize=4096, typed=True)
def readings_of(value: Any) -> Readings:
    """What an argument means, if it is a quantity and nothing else. A timestamp means its date."""
    text = spell(value).strip().lower()
    found = quantities(text) if len(text) < 40 else ()
    if found and found[0].start == 0 and (found[0].end == len(text) or "weekday" in found[0].readings):
        return found[0].readings if found[0].end == len(text) or text[0].isdigit() else {}
    return {}


def _read(match: re.Match[str], today: datetime.date | None) -> Readings:
    if match["year"]:
        with contextlib.suppress(ValueError):
            return _date(datetime.date(int(match["year"]), int(match["iso_month"]), int(match["iso_day"])))
    elif match["cjk_day"]:
        return _day_of_month((int(match["first"]), int(match["cjk_day"])))
    elif match["first"]:  # Whether the day or the month comes first depends on the country.
        first, second = int(match["first"]), int(match["second"])
        return _day_of_month((first, second), (second, first))
    elif month := match["month"] or match["month_last"]:
        return _day_of_month((_MONTH[month], int(match["day"] or match["day_first"])))
    elif match["ordinal"]:
        return {"day": frozenset([int(match["ordinal"])])}
    elif match["weekday"]:
        is_bare = match[0] == match["weekday"]  # "Monday works" may be of any week.
        return _weekday(_WEEKDAY[match["weekday"]], None if is_bare else today, "next" in match[0])
    elif match["ahead"]:
        return _date(today + datetime.timedelta(_AHEAD[match["ahead"]])) if today else {}
    elif match["noon"]:
        return {"time": frozenset([0 if match["noon"] == "midnight" else 12 * 60])}
    elif match["hour"]:
        return _time(match)
    elif len(match["number"]) < 16:  # A float cannot tell longer numbers apart.
        return {"number": frozenset([_number(match["number"])])}
    return {}


def _number(text: str) -> float:
    return _NUMBER[text] if text in _NUMBER else float(text.replace(",", ""))


def _day_of_month(*dates: tuple[int, int]) -> Readings:
    return {"date": frozenset(dates), "day": frozenset(day for _, day in dates)}


def _date(date: datetime.date) -> Readings:
    return _day_of_month((date.month, date.day)) | {"weekday": frozenset([date.weekday()])}


def _weekday(weekday: int, today: datetime.date | None, is_next: bool) -> Readings:
    """People disagree on which week "next Monday" is in, so both count."""
    readings: Readings = {}
    if today:
        ahead = (weekday - today.weekday()) % 7
        dates = [today + datetime.timedelta(days) for days in (ahead, ahead + 7) if days or not is_next]
        readings = _day_of_month(*((date.month, date.day) for date in dates))
    return readings | {"weekday": frozenset([weekday])}


def _time(match: re.Match[str]) -> Readings:
    hour = int(_number(match["hour"]))
    half = match["half"] or match["part_first"] or match["part_last"]
    bare = not (half or match["minute"] or match["clock"] or match["fraction"])
    number: Readings = {"number": frozenset([hour])} if bare else {}
    if bare and not match.string.endswith((" at ", " around ", " um ", " las ", " alle "), 0, match.start()):
        return number
    if hour > 12 or match["hour"].startswith("0"):
        hours = [hour]
    elif half:
        hours = [hour % 12 + 12 * (half not in ("a", "morning"))]
    else:
        hours = [hour % 12, hour % 12 + 12]
    minute = int(match["minute"] or 0) + _MINUTES.get(match["fraction"], 0)
    return {"time": frozenset((60 * hour + minute) % (24 * 60) for hour in hours)} | number
