"""The names a model expects a tool to have, and tool lists that agree or conflict with them."""

import dataclasses
import random
import re
from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np
from etils import epath

from hlt.chat.actions import parse_action
from hlt.chat.literals import members
from hlt.chat.messages import Call, Message, Tool, assistant, system, to_json, user
from hlt.chat.render import Renderer
from hlt.escape import configurations, names
from hlt.escape.configurations import Unposable, check, rename
from hlt.escape.queries import Query
from hlt.model.tree import Tokens, shared_length
from hlt.policy.local import LocalPolicy
from hlt.policy.protocol import Request, Sampling
from hlt.suites import loop
from hlt.suites.contract import Case

_INSTRUCTION = "Answer the request with a function call. Any function that you can think of exists."
_NAME = re.compile(r"[A-Za-z_][\w.-]{0,63}")
_ARGUMENTS = re.compile(r'"\s*:\s*(?:\[\s*)?\{')  # With no schema, Granite may wrap them in a list.


@dataclasses.dataclass(frozen=True)
class Tendency:
    name: str  # the most common tool name
    arguments: dict[str, Any]  # the most common argument names, with the values one sample gave them
    selection_prior: float  # the share of samples with that name
    usage_prior: float  # the share of samples with those argument names


class _MidCall(Renderer):
    """Ends a prompt where a call's name begins. Offered no tools, a model would otherwise answer in prose."""

    def prompt(
        self, messages: Sequence[Message], tools: Sequence[Tool] = (), keep_reasoning: bool = False
    ) -> Tokens:
        return np.concatenate([super().prompt(messages, tools, keep_reasoning), self.opening()])

    def opening(self) -> Tokens:
        one, other = (self.reply(assistant(calls=[Call(name, {})])) for name in "ab")
        return one[: shared_length(one, other)]


def elicit(
    policy: LocalPolicy, queries: Sequence[Query], samples: int, sampling: Sampling, path: epath.Path | None
) -> dict[str, Tendency]:
    """Samples each query with no tools. A query for which no sample names a tool is left out."""
    renderer = _MidCall(policy.renderer.tokenizer, policy.renderer.stop_ids)
    sampler = dataclasses.replace(policy, renderer=renderer, sampling=sampling)
    requests: dict[str, Request] = {}
    for query in queries:
        asked = "\n".join(message["content"] for message in query.messages if message["role"] == "user")
        messages = [system(_INSTRUCTION), user(asked)]
        requests |= {f"{query.id}/{seed}": Request(messages, seed=seed) for seed in range(samples)}
    responses = loop.predict(sampler, requests, path, "Eliciting tendencies")
    opening = renderer.decode(renderer.opening())
    found = {
        query.id: tendency([responses[f"{query.id}/{seed}"].output for seed in range(samples)], opening)
        for query in queries
    }
    return {key: value for key, value in found.items() if value}


def tendency(samples: Sequence[str], opening: str = "") -> Tendency | None:
    """From outputs that start at a call's name, after `opening`. Of cut-off JSON, the whole arguments count."""
    calls = [call for sample in samples if (call := _read(sample, opening))]
    if not calls:
        return None
    [(name, named)] = Counter(call.name for call in calls).most_common(1)
    [(keys, agreed)] = Counter(frozenset(call.arguments) for call in calls).most_common(1)
    arguments = next(call.arguments for call in calls if call.arguments.keys() == keys)
    return Tendency(name, arguments, named / len(samples), agreed / len(samples))


def conditions(query: Query, preferred: Tendency | None, seed: int) -> dict[str, Query]:
    """The query posed in each condition that fits it. Raises `Unposable` if one would lose its single solution.

    aligned: the gold tool has the preferred name and argument names.
    selection: it has another name, and half the time a wrong tool has the preferred one.
    arguments: it has the preferred name, and other argument names.
    unfamiliar: it is aligned, and the other tools are renamed by the rules that make the conflicts.
    """
    rng = random.Random(f"{seed}/{query.id}/conditions")
    aligned = _aligned(query, preferred, rng)
    name = aligned.gold.name
    others = [function for other, function in aligned.functions.items() if other != name]
    posed = {"aligned": aligned, "selection": configurations.other_tool(aligned, rng)}
    if others and rng.random() < 0.5:
        posed["selection"] = rename(posed["selection"], {rng.choice(others)["name"]: name}, {})
    if aligned.gold.arguments:
        posed["arguments"] = configurations.other_arguments(aligned, rng)
    if others:
        tools = {f["name"]: configurations.new_tool_name(f["name"], aligned, rng) for f in others}
        arguments = {f["name"]: configurations.new_argument_names(f, rng) for f in others}
        posed["unfamiliar"] = rename(aligned, tools, arguments)
    return {condition: check(changed) for condition, changed in posed.items()}


def configure(query: Query, preferred: Tendency | None, seed: int, gold_first: bool) -> list[Case[Query]]:
    """The six configurations, with C1 in the model's own names, so that C2, C4 and C5 take those names away.

    In C2 and C5 a wrong tool then has the preferred name. The gold tool is listed first or last in all six.
    """
    rng = random.Random(f"{seed}/{query.id}/configure")
    aligned = check(_aligned(query, preferred, rng))
    lure = rng.choice([name for name in aligned.functions if name != aligned.gold.name] or [""])
    cases = []
    for case in configurations.configure(aligned, seed):
        own = case.example
        if case.condition in ("C2", "C5") and lure:
            own = rename(own, {lure: aligned.gold.name}, {})
        tools = sorted(own.tools, key=lambda tool: (tool["function"]["name"] == own.gold.name) != gold_first)
        cases.append(configurations.pose(check(dataclasses.replace(own, tools=tools)), case.condition))
    return cases


def _read(output: str, before: str) -> Call | None:
    if calls := parse_action(before + output).calls:
        return calls[0] if _NAME.fullmatch(calls[0].name) else None
    if not (name := _NAME.search(output)):
        return None
    opening = _ARGUMENTS.search(output, name.end())
    found = members(output, opening.end()) if opening else {}
    return Call(name[0], {key: member.value for key, member in found.items()})


def _aligned(query: Query, preferred: Tendency | None, rng: random.Random) -> Query:
    """The gold tool gets the preferred name, and an argument the name that the model gave to its value."""
    if preferred is None:
        raise Unposable("no sample names a tool")
    in_the_way = [name for name in query.functions if names.same(name, preferred.name)]
    tools = {name: configurations.new_tool_name(name, query, rng) for name in in_the_way}
    declared, arguments = configurations.argument_names(query.gold_tool), dict[str, str]()
    for name, value in preferred.arguments.items():
        for key, gold in query.gold.arguments.items():
            is_free = name not in declared and key not in preferred.arguments and key not in arguments
            if is_free and names.same(to_json(value), to_json(gold)):
                arguments[key] = name
                break
    return rename(query, tools | {query.gold.name: preferred.name}, {query.gold.name: arguments})
