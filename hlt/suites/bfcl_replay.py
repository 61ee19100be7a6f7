"""BFCL's multi-turn tasks as conversations, made by running their ground truth on the real backends."""

import itertools
import random
from collections.abc import Iterator

from hlt.chat.messages import Conversation, Message, assistant, number_calls, result
from hlt.suites import bfcl
from hlt.suites.bfcl_backend import Backend

# BFCL's ground truth has calls only, so the assistant's words are ours.
_DONE = ("Done.", "That is done.", "I have taken care of that.", "All set.", "Finished.")
_ASK = ("I am missing a detail for that. Could you be more specific?", "Which value should I use for that?")
_DECLINE = ("I cannot do that with the tools I have.", "Sorry, I am unable to do that with my tools.")


def conversations() -> Iterator[Conversation]:
    """One per task, less the long-context tasks, which repeat the base ones with padded results."""
    return map(conversation, bfcl.multi_turn(("base", "miss_func", "miss_param")))


def conversation(task: bfcl.Task) -> Conversation:
    """The task played right. It has one list of tools, so it ends where a withheld one arrives."""
    backend, rng, tools = Backend(task), random.Random(task.group), task.turns[0].tools
    messages: list[Message] = []
    for turn in itertools.takewhile(lambda turn: turn.tools == tools, task.turns):
        messages.append(turn.request)
        for call in turn.gold:  # Each call gets its own turn, as it may need the last one's result.
            messages += [assistant(calls=[call]), result(backend.execute(call))]
        replies = _DONE if turn.gold else _ASK if task.category == "miss_param" else _DECLINE
        messages.append(assistant(rng.choice(replies)))
    return Conversation(task.id, task.group, number_calls(messages), tools, success=True)
