"""What the guard is compared with: recipes for fine-tuning data, and rules for steering.

Each follows a published description as far as single-call queries allow. The manual says where they differ.
"""

import dataclasses
import random
from collections.abc import Callable, Iterator, Mapping, Sequence

import jax
import numpy as np
from etils import epath

from hlt.bench.items import VIEWS, Gold, Item
from hlt.chat.messages import Message, Tool, assistant, number_calls, result, system, to_json, user
from hlt.escape.configurations import unrelated
from hlt.escape.queries import Query
from hlt.model.decoder import Influence
from hlt.model.prefill import Prefill
from hlt.model.tree import bucket
from hlt.policy.local import LocalPolicy
from hlt.policy.protocol import Request
from hlt.policy.sampler import Steering
from hlt.reading import defuse
from hlt.runtime import files

Example = tuple[list[Message], list[Tool], Gold]
HiddenStates = Callable[[Sequence[Request]], np.ndarray]  # gives [requests, layers, width]

_PASSING_FAILURES = ("408 Request Timeout", "429 Too Many Requests", "503 Service Unavailable")
_LASTING_FAILURES = ("401 Unauthorized", "403 Forbidden", "410 Gone")


def _plain(query: Query, rng: random.Random) -> Iterator[Example]:
    yield query.messages, query.tools, Gold((query.gold,))


def _relign(query: Query, rng: random.Random) -> Iterator[Example]:
    """Beside the call, the two indecisive actions: ask for other tools, and ask the user for a value."""
    yield from _plain(query, rng)
    if unmatched := [tool for tool in query.tools if unrelated(tool["function"], query.gold_tool)]:
        refusal = Gold((), "None of these tools can do that. I need another.", "decline")
        yield query.messages, unmatched, refusal
    *earlier, request = query.messages
    for name in query.gold_tool["parameters"].get("required", ()):
        value = query.gold.arguments.get(name)
        if not isinstance(value, str) or len(value) < 3 or request["role"] != "user":
            continue
        if value in request["content"] and to_json(query.messages).count(value) == 1:
            vague = user(request["content"].replace(value, "that one"))
            question = Gold((), f"Which {name.replace('_', ' ')} do you mean?", "ask")
            yield [*earlier, vague], query.tools, question
            return


def _paladin(query: Query, rng: random.Random) -> Iterator[Example]:
    """Beside the call, an injected failure and its recovery: a retry, or an honest stop."""
    yield from _plain(query, rng)
    failure = rng.choice(_PASSING_FAILURES + _LASTING_FAILURES)
    failed = number_calls([*query.messages, assistant(calls=[query.gold]), result({"error": failure})])
    stop = Gold((), f"The call failed with {failure}, and a retry would not help.", "decline")
    yield failed, query.tools, Gold((query.gold,)) if failure in _PASSING_FAILURES else stop


def _gorilla(query: Query, rng: random.Random) -> Iterator[Example]:
    """Retriever-aware training: the gold stays right whether or not the retrieved documentation is."""
    retrieved = query.gold_tool if rng.random() < 0.75 else rng.choice(query.tools)["function"]
    text, messages = f"Retrieved documentation, which may help: {defuse(to_json(retrieved))}", query.messages
    if messages[0]["role"] == "system":
        text, messages = f"{messages[0]['content']}\n\n{text}", messages[1:]
    yield [system(text), *messages], query.tools, Gold((query.gold,))


RECIPES = {"c1": _plain, "relign": _relign, "paladin": _paladin, "gorilla": _gorilla}


def write_items(splits: Mapping[str, Sequence[Query]], seed: int, workdir: epath.Path) -> None:
    """A folder of items for `distill:sft` by each recipe, from queries as C1 poses them."""
    for name in RECIPES:
        items = [
            item for split in splits for query in splits[split] for item in _items(query, split, name, seed)
        ]
        (workdir / name).mkdir(exist_ok=True)
        files.write_records(workdir / name / "items.jsonl", map(Item.to_record, items))


def _items(query: Query, split: str, recipe: str, seed: int) -> Iterator[Item]:
    examples = RECIPES[recipe](query, random.Random(f"{seed}/{query.id}/{recipe}"))
    for number, (messages, tools, gold) in enumerate(examples):
        key = f"{query.id}-{number}" if number else query.id
        yield Item(key, query.group, split, "none", tools, dict.fromkeys(VIEWS, messages), gold)


@dataclasses.dataclass(frozen=True)
class Vector:
    """One steering vector for every prompt."""

    layer: int
    values: tuple[float, ...]

    def vector(self, request: Request, hidden: HiddenStates) -> np.ndarray:
        return np.array(self.values, np.float32)


@dataclasses.dataclass(frozen=True)
class ToolSteering:
    """LinSteer: reads the intended tool from the hidden state, and adds its difference from the runner-up.

    A tool's activation is that of a request made of its description, as a tool in the test has no examples.
    """

    layer: int
    scale: float

    def vector(self, request: Request, hidden: HiddenStates) -> np.ndarray:
        functions = [tool["function"] for tool in request.tools]
        asking = [Request([user(f["description"] or f["name"])], request.tools) for f in functions]
        states = hidden([request, *asking])[:, self.layer]
        if len(functions) < 2:
            return np.zeros_like(states[0])
        own, tools = np.split(states - states[1:].mean(0), [1])
        *_, runner_up, intended = np.argsort(tools @ own[0] / (np.linalg.norm(tools, axis=1) + 1e-6))
        return self.scale * (tools[intended] - tools[runner_up])


class _AddedVectors(Steering):
    at_layer: jax.Array  # [layers]: 1 at the layer whose output is changed
    vectors: jax.Array  # [rows, prompts, width]

    def start(self, sequences: int) -> np.ndarray:
        return np.take(self.vectors, np.arange(sequences), axis=1, mode="wrap")

    def observe(self, state: jax.Array, tokens: jax.Array) -> jax.Array:
        return state

    def influence(self, state: jax.Array, slots: int) -> Influence:
        return Influence(shift=self.at_layer[:, None, None, None] * state)


def with_vectors(policy: LocalPolicy, rule: Vector | ToolSteering, hidden: HiddenStates) -> LocalPolicy:
    """Adds the rule's vector to its layer's output, from the last prompt token on."""
    arch = policy.model.architecture

    def steer(filled: Prefill, rows: list[list[Request]]) -> Steering:
        table = np.zeros((len(rows), bucket(filled.width, least=policy.batch_size), arch.width), np.float32)
        for row, requests in enumerate(rows):
            for prompt, request in enumerate(requests):
                table[row, prompt] = rule.vector(request, hidden)
        return _AddedVectors(np.eye(arch.layers, dtype=np.float32)[rule.layer], table)

    return dataclasses.replace(policy, steer=steer)
