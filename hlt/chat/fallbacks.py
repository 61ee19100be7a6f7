"""Rewrites of a conversation for chat templates that would silently lose part of it."""

from collections.abc import Callable, Sequence

from hlt.chat.actions import THINK_CLOSE, THINK_OPEN
from hlt.chat.formats import hermes
from hlt.chat.messages import Call, Message, Tool, assistant, calls_of, system, to_json, user

# This goes inside a tag to get it past a template that looks for the tag. The renderer removes it afterwards.
MASK = "\ufdd1"

_EXAMPLE = Call("the tool", {"an argument": "its value"})


def tools_as_text(messages: Sequence[Message], tools: Sequence[Tool]) -> list[Message]:
    """For a template that does not list tools: their schemas join the system turn, with Hermes's syntax."""
    rewritten = list(messages)
    if not tools:
        return rewritten
    schemas = "\n".join(map(to_json, tools))
    instructions = (
        f"These tools are available, one JSON schema a line:\n{schemas}\n\n"
        f"To use a tool, reply with\n{hermes.write([_EXAMPLE])}"
    )
    if rewritten[0]["role"] == "system":
        instructions = f"{rewritten.pop(0)['content']}\n\n{instructions}"
    return [system(instructions), *rewritten]


def one_system_turn(messages: Sequence[Message]) -> list[Message]:
    """For a template that reads a system turn only at the start: the later ones join it."""
    policies = [message["content"] for message in messages if message["role"] == "system"]
    others = [message for message in messages if message["role"] != "system"]
    return [system("\n\n".join(policies)), *others] if policies else others


def system_as_text(messages: Sequence[Message]) -> list[Message]:
    """For a template that loses the system turn in some histories: it opens the last user turn.

    Mistral's templates put it there themselves, but only while no tool's result follows.
    """
    policy, *turns = one_system_turn(messages)
    requests = [index for index, turn in enumerate(turns) if turn["role"] == "user"]
    if policy["role"] != "system" or not requests:
        return list(messages)
    turns[requests[-1]] = user(f"{policy['content']}\n\n{turns[requests[-1]]['content']}")
    return turns


def calls_as_text(message: Message, write: Callable[[Sequence[Call]], str]) -> Message:
    """For a template that drops calls: they go at the end of their turn's text."""
    if not (calls := calls_of(message)):
        return message
    return assistant("\n".join(filter(None, [message["content"], write(calls)])))


def result_as_text(message: Message) -> Message:
    """For a template that has no turn for a tool's result: the user reports it."""
    if message["role"] != "tool":
        return message
    return user(f"<tool_response>\n{message['content']}\n</tool_response>")


def one_call_per_turn(messages: Sequence[Message]) -> list[Message]:
    """For a template whose turns hold one call and no text: each call goes just before its result."""
    rewritten: list[Message] = []
    waiting: list[Message] = []
    for message in messages:
        if message["role"] == "tool":
            rewritten += [*waiting[:1], message]
            waiting = waiting[1:]
            continue
        rewritten += waiting
        waiting = [assistant() | {"tool_calls": [call]} for call in message.get("tool_calls", ())]
        if message["content"] or not waiting:
            text_only = message.copy()
            text_only.pop("tool_calls", None)
            rewritten.append(text_only)
    return rewritten + waiting


def reasoning_as_text(message: Message) -> Message:
    """For a template that strips this turn's reasoning: it goes at the start of the turn's text."""
    rest = message.copy()
    if not (reasoning := rest.pop("reasoning_content", "").strip("\n")):
        return rest
    # Templates put a newline of their own between a turn's text and its first call.
    gap = "\n" if rest.get("tool_calls") and not rest["content"] else "\n\n"
    opening, closing = (tag[0] + MASK + tag[1:] for tag in (THINK_OPEN, THINK_CLOSE))
    return rest | {"content": f"{opening}\n{reasoning}\n{closing}{gap}{rest['content']}"}


def last_words_in_result(turns: list[Message]) -> list[Message]:
    """Mistral's templates refuse a user's turn straight after a result, which is where a teacher's note goes."""
    if [turn["role"] for turn in turns[-2:]] != ["tool", "user"]:
        return turns
    *earlier, outcome, words = turns
    return [*earlier, outcome | {"content": f"{outcome['content']}\n\n{words['content']}"}]
