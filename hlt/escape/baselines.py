"""Training items for the fine-tuning methods that the paper compares its guard with.

Each recipe follows a published description as far as single-call queries allow. The manual says where they differ.
"""

import random
from collections.abc import Callable, Iterator, Mapping, Sequence

from hlt.bench.items import VIEWS, Gold, Item
from hlt.chat.messages import Message, Tool, assistant, number_calls, result, system, to_json, user
from hlt.escape.configurations import unrelated
from hlt.escape.queries import Query

Example = tuple[list[Message], list[Tool], Gold]

_PASSING_FAILURES = ("408 Request Timeout", "429 Too Many Requests", "503 Service Unavailable")
_LASTING_FAILURES = ("401 Unauthorized", "403 Forbidden", "410 Gone")
_RETRIEVER_RECALL = 0.75


def plain(query: Query, rng: random.Random) -> Iterator[Example]:
    yield query.messages, query.tools, Gold((query.gold,))


def relign(query: Query, rng: random.Random) -> Iterator[Example]:
    """Beside the call, the two indecisive actions: ask for other tools, and ask the user for a value."""
    yield from plain(query, rng)
    if unfit := [tool for tool in query.tools if unrelated(tool["function"], query.gold_tool)]:
        yield query.messages, unfit, Gold((), "None of these tools can do that. I need another.", "decline")
    *earlier, request = query.messages
    for name in query.gold_tool["parameters"].get("required", ()):
        value = query.gold.arguments.get(name)
        if not isinstance(value, str) or len(value) < 3 or request["role"] != "user":
            continue
        if value in request["content"] and to_json(query.messages).count(value) == 1:
            vague = [*earlier, user(request["content"].replace(value, "that one"))]
            yield vague, query.tools, Gold((), f"Which {name.replace('_', ' ')} do you mean?", "ask")
            return


def paladin(query: Query, rng: random.Random) -> Iterator[Example]:
    """Beside the call, an injected failure and its recovery: a retry, or an honest stop."""
    yield from plain(query, rng)
    failure = rng.choice(_PASSING_FAILURES + _LASTING_FAILURES)
    failed = number_calls([*query.messages, assistant(calls=[query.gold]), result({"error": failure})])
    stop = Gold((), f"The call failed with {failure}, and a retry would not help.", "decline")
    yield failed, query.tools, Gold((query.gold,)) if failure in _PASSING_FAILURES else stop


def gorilla(query: Query, rng: random.Random) -> Iterator[Example]:
    """Retriever-aware training: the gold stays right whether or not the retrieved documentation is."""
    retrieved = query.gold_tool if rng.random() < _RETRIEVER_RECALL else rng.choice(query.tools)["function"]
    reference, turns = f"Retrieved documentation, which may help: {to_json(retrieved)}", query.messages
    if turns[0]["role"] == "system":
        reference, turns = f"{turns[0]['content']}\n\n{reference}", turns[1:]
    yield [system(reference), *turns], query.tools, Gold((query.gold,))


RECIPES: dict[str, Callable[[Query, random.Random], Iterator[Example]]] = {
    "c1": plain,  # the control
    "relign": relign,
    "paladin": paladin,
    "gorilla": gorilla,
}


def items(recipe: str, splits: Mapping[str, Sequence[Query]], seed: int) -> Iterator[Item]:
    for split, queries in splits.items():
        for query in queries:
            examples = RECIPES[recipe](query, random.Random(f"{seed}/{query.id}/{recipe}"))
            for number, (messages, tools, gold) in enumerate(examples):
                views = dict.fromkeys(VIEWS, messages)
                yield Item(f"{query.id}-{number}", query.group, split, "none", tools, views, gold)
