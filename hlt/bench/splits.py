"""Which split each conversation of a log belongs to."""

import hashlib

from hlt.bench import reading
from hlt.chat.messages import Conversation

_LOG_SPLITS = ("train",) * 7 + ("validation",) + ("test",) * 2


def group_of(conversation: Conversation) -> str:
    """Its task. Where the log names none, conversations that are alike up to their first call share a group."""
    if conversation.group:
        return conversation.group
    digest = hashlib.sha256()
    for message in conversation.messages:
        digest.update(reading.fingerprint(message))
        if "tool_calls" in message:
            break
    return digest.hexdigest()[:16]


def split_of(conversation: Conversation) -> str:
    """By the group's name alone, so that no seed and no later log moves a task to another split."""
    digest = hashlib.sha256(ascii(group_of(conversation)).encode()).digest()
    return conversation.split or _LOG_SPLITS[int.from_bytes(digest) % len(_LOG_SPLITS)]
