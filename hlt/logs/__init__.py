"""Reads agents' logs as conversations: files -> records -> runs -> merged runs -> conversations."""

from hlt.logs.reader import read_conversations

__all__ = ["read_conversations"]
