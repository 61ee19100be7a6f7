"""Values and names that look like real ones, and are not."""

import datetime
import random
import re
import string
import tomllib
from pathlib import Path
from typing import Any

from hlt import reading
from hlt.reading import vocabulary, words

WORDING = tomllib.loads(Path(__file__).with_name("wording.toml").read_text(encoding="utf-8"))

_ISO_DATE = re.compile(r"\d{4}-\d\d-\d\d")
_CLOCK = re.compile(r"(\d\d?):(\d\d)")
# A code may have its digits redrawn. "22nd" and "04-04-1990" may not.
_CODE = re.compile(r"(?!\d\d?[a-z]*$|\d\d?-\d\d?-\d+$)[#\w-]*\d[\w-]*")
_USER_NAME = re.compile(r"([a-z]+)_([a-z]+)_\d+")


def other_value(key: str, value: Any, rng: random.Random) -> Any:
    """A random value of the same shape as a text or a number, or None if its shape says too little."""

    def pick(name: str) -> str:
        return rng.choice(WORDING[name])

    hints = set(words(key))
    if isinstance(value, int) and "year" in hints and value > 1000:
        return value - rng.randint(1, 6)
    if isinstance(value, int):
        return value + rng.randint(1, max(6, abs(value) // 3))
    if isinstance(value, float):
        return round(value * rng.uniform(1.03, 1.3) + 0.01, 2)
    if date := _date(value):
        return f"{date + datetime.timedelta(days=rng.randint(2, 45))}{value[10:]}"
    if clock := _CLOCK.match(value):
        hour = rng.randint(8, 11 if "m" in value.lower() else 18)
        return f"{hour:02}:{rng.randrange(0, 60, 5):02}{value[clock.end() :]}"
    if "@" in value:
        return f"{pick('first_name')}.{pick('last_name')}@{value.partition('@')[2]}".lower()
    if hints & {"user", "customer"} and _USER_NAME.fullmatch(value):
        return f"{pick('first_name')}_{pick('last_name')}_{rng.randint(1000, 9999)}".lower()
    if re.fullmatch(r"[A-Z\d]{5,10}", value) and not re.fullmatch(r"[A-Z]{0,3}\d+", value):
        return "".join(rng.choice(string.digits if c.isdigit() else string.ascii_uppercase) for c in value)
    if len(value) > 80 or hints & vocabulary("labels"):
        return None
    if _CODE.fullmatch(value):
        return re.sub(r"\d+", lambda n: str(rng.randrange(10 ** (len(n[0]) - 1), 10 ** len(n[0]))), value)
    if re.fullmatch(r"[A-Z]{3}", value) and hints & (vocabulary("places") | {"airport", "currency"}):
        return pick("currency" if "currency" in hints else "airport")
    if stem := re.fullmatch(r"[\w-]+(\.[a-z]{1,4})", value):
        return pick("word") + stem[1]
    if hints & vocabulary("places"):
        return pick("city")
    if hints & {"first", "last"} and "name" in hints:
        return pick("first_name" if "first" in hints else "last_name")
    if words(reading.noun_of(key))[0] in vocabulary("people") and value.istitle():
        return f"{pick('first_name')} {pick('last_name')}"
    return None


def older_format(value: Any, date_format: str) -> str | None:
    """A date or a time as an older system might have spelled it. None for any other value."""
    if isinstance(value, str) and (date := _date(value)):
        return date.strftime(date_format) + value[10:].replace("T", " ")
    if isinstance(value, str) and (clock := _CLOCK.fullmatch(value)):
        return f"{int(clock[1]) % 12 or 12}:{clock[2]} {'AM' if int(clock[1]) < 12 else 'PM'}"
    return None


def older_name(name: str) -> str:
    """A name in the other convention: snake case for camel case, and the reverse."""
    first, *rest = words(name)
    return first + "".join(map(str.title, rest)) if name.islower() else "_".join((first, *rest))


def _date(value: str) -> datetime.date | None:
    try:
        date = datetime.date.fromisoformat(value[:10]) if _ISO_DATE.match(value) else None
    except ValueError:
        return None
    return date if date and 1000 <= date.year < 9999 else None
