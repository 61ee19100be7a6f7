"""Which split each conversation of a log belongs to."""

import dataclasses
import hashlib
import itertools
from collections.abc import Iterable, Iterator

from hlt import reading
from hlt.chat.messages import Conversation
from hlt.errors import UserError
from hlt.suites.gate import ITEMS_NEEDED

_LEAST_TEST, _MOST_TEST, _VALIDATION = 0.2, 0.5, 0.1
# Items of one task go right or wrong together, so a verdict needs its calls and its replies from many tasks.
_TEST_TASKS = 2 * ITEMS_NEEDED // 3
_COUNTED = 2000  # conversations; a longer log seldom needs more than the least share


def assign(
    conversations: Iterable[Conversation], test_share: float, validation_share: float
) -> Iterator[Conversation]:
    """The conversations, each with its split. A `test_share` of 0 holds out enough tasks for the gate.

    That share shrinks as a log grows, so no task that was trained on is ever tested later.
    """
    rest = iter(conversations)
    first = [] if test_share else list(itertools.islice(rest, _COUNTED))
    test_share = test_share or _share_for_a_verdict(first)
    if test_share + validation_share > 1:
        raise UserError(
            f"bench.test_share ({test_share:g}) and bench.validation_share ({validation_share:g}) "
            "add up to more than 1."
        )
    for conversation in itertools.chain(first, rest):
        yield dataclasses.replace(conversation, split=split_of(conversation, test_share, validation_share))


def split_of(
    conversation: Conversation, test_share: float = _LEAST_TEST, validation_share: float = _VALIDATION
) -> str:
    """By the group's name and the shares alone, so that no seed moves a task to another split."""
    if conversation.split:
        return conversation.split
    digest = int.from_bytes(hashlib.sha256(ascii(group_of(conversation)).encode()).digest())
    # The last digit decides most, as it alone did in version 0.1.0, whose test tasks thus stay test tasks.
    place = 1 - (digest % 10 + digest / 2**256) / 10
    if place <= test_share:
        return "test"
    return "validation" if place <= test_share + validation_share else "train"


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


def _share_for_a_verdict(conversations: Iterable[Conversation]) -> float:
    tasks = {
        group_of(conversation)
        for conversation in conversations
        if conversation.success is not False and any("tool_calls" in m for m in conversation.messages)
    }
    return min(max(_TEST_TASKS / max(len(tasks), 1), _LEAST_TEST), _MOST_TEST)
