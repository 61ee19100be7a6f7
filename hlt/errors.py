"""The errors that end a run with a message and no traceback."""

import difflib
from collections.abc import Iterable

_MOST_LISTED = 30


class UserError(Exception):
    """Bad input. The message names the cause, the place and the fix, and is shown with no traceback."""


class Terminated(Exception):
    """A run was asked to stop, and has saved its work."""


def unknown(what: str, name: object, known: Iterable[str]) -> UserError:
    """The error for a name that is not among `known`, with the nearest one if any is close."""
    choices = list(known)
    nearest = difflib.get_close_matches(str(name), choices, n=1)
    listed = f"Choose from: {', '.join(choices)}." if len(choices) <= _MOST_LISTED else "--help lists them."
    fix = f"Did you mean {nearest[0]!r}?" if nearest else listed
    return UserError(f"Unknown {what} {name!r}. {fix}")
