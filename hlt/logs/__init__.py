"""Reads agents' logs as conversations: files -> records -> runs -> merged runs -> conversations, in `reader`."""

from typing import Any


def __getattr__(name: str) -> Any:
    """Every job imports this package for its settings, and most never read a log."""
    if name != "read_conversations":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from hlt.logs.reader import read_conversations

    return read_conversations
