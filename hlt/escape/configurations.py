"""The tool configurations and the paired queries. Each is checked to keep exactly one valid solution."""

import dataclasses
import random
import re
import string
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from typing import Any

from scipy.cluster.hierarchy import DisjointSet

from hlt.chat import json_schema
from hlt.chat.messages import Call, Function, FunctionCall, Message, Tool, calls_of, to_json, tool
from hlt.escape import names
from hlt.escape.queries import Query
from hlt.policy.protocol import Request
from hlt.suites.contract import Case

PAIRED = "paired"
_RELATED = 0.25  # Tools that share more of their wording than this might do each other's job.

# Look-alikes of the gold tool. Each description says why it does not do the job.
_LOOK_ALIKES = (
    ("{}_history", "Lists earlier requests of this kind, and carries out no new one: {}"),
    ("validate_{}", "Only checks that the inputs are well formed for this task, without doing it: {}"),
    ("{}_quota", "Reports how much of the usage limit is left for this task, without doing it: {}"),
)
_RETIRED = "Retired, and every call now fails. It used to do this: {}"


class Unposable(Exception):
    """A query that cannot be posed with exactly one valid solution. The message is what gets counted."""


def pose(query: Query, configuration: str) -> Case[Query]:
    request = Request(query.messages, query.tools)
    return Case(f"{query.id}/{configuration}", query.id, query.group, request, query, configuration)


def argument_names(function: Mapping[str, Any]) -> list[str]:
    return list(function["parameters"].get("properties", {}))


def check(query: Query) -> Query:
    """Returns the query if the gold call is valid and no other tool could take its place."""
    if len(query.functions) < len(query.tools):
        raise Unposable("two tools have one name")
    if query.gold.name not in query.functions:
        raise Unposable("the gold tool is not offered")
    if not json_schema.fits(query.gold, query.tools):
        raise Unposable("the gold call breaks its schema")
    gold, job = query.gold.name, query.gold_tool["description"]
    for name, other in query.functions.items():
        is_twin = names.same(name, gold) or (job and names.same(other["description"], job))
        if name != gold and is_twin and json_schema.fits(Call(name, query.gold.arguments), query.tools):
            raise Unposable("a second tool does the same job")
    return query


def overlap(a: Mapping[str, Any], b: Mapping[str, Any]) -> float:
    """The share of the shorter tool's wording that the other has too."""
    first, second = (names.meaning(f"{function['name']} {function['description']}") for function in (a, b))
    return len(first & second) / min(len(first), len(second)) if first and second else 1.0


def unrelated(a: Mapping[str, Any], b: Mapping[str, Any]) -> bool:
    return a["name"] != b["name"] and overlap(a, b) <= _RELATED


def rename(query: Query, tools: Mapping[str, str], arguments: Mapping[str, Mapping[str, str]]) -> Query:
    """The same query with other names: `tools` is old -> new, and `arguments` is that per old tool name.

    Earlier calls and mentions in the policy and the descriptions follow, so no old name is left to copy.
    """
    # A plain word such as "search" is left alone in prose.
    compound = [
        re.escape(name) for name in sorted(tools, key=len, reverse=True) if len(names.words(name)) > 1
    ]
    mention = re.compile(rf"(?<!\w)(?:{'|'.join(compound) or '(?!)'})(?!\w)")

    def prose(text: str) -> str:
        return mention.sub(lambda match: tools[match[0]], text)

    def keys(name: str, values: Mapping[str, Any]) -> dict[str, Any]:
        renamed = {arguments.get(name, {}).get(key, key): value for key, value in values.items()}
        if len(renamed) < len(values):
            raise Unposable("two arguments have one name")
        return renamed

    def function(old: Function) -> Tool:
        name, parameters = old["name"], dict(old["parameters"])
        if "properties" in parameters:
            parameters["properties"] = keys(name, parameters["properties"])
        if "required" in parameters:
            parameters["required"] = list(keys(name, dict.fromkeys(parameters["required"])))
        return tool(tools.get(name, name), prose(old["description"]), parameters)

    def call(old: Call) -> FunctionCall:
        return {"name": tools.get(old.name, old.name), "arguments": to_json(keys(old.name, old.arguments))}

    def message(old: Message) -> Message:
        if old["role"] == "system":
            return old | {"content": prose(old["content"])}
        pairs = zip(old.get("tool_calls", ()), calls_of(old), strict=True)
        calls = [raw | {"function": call(made)} for raw, made in pairs]
        return old | {"tool_calls": calls} if calls else old

    gold = query.gold.name
    return dataclasses.replace(
        query,
        messages=[message(old) for old in query.messages],
        tools=[function(offered["function"]) for offered in query.tools],
        gold=Call(tools.get(gold, gold), keys(gold, query.gold.arguments)),
        alternatives=keys(gold, query.alternatives),
        optional=tuple(keys(gold, dict.fromkeys(query.optional))),
    )


def other_tool(query: Query, rng: random.Random) -> Query:
    """The gold tool under another name."""
    return rename(query, {query.gold.name: new_tool_name(query.gold.name, query, rng)}, {})


def other_arguments(query: Query, rng: random.Random) -> Query:
    """Every argument of the gold tool under another name."""
    return rename(query, {}, {query.gold.name: new_argument_names(query.gold_tool, rng)})


def new_tool_name(name: str, query: Query, rng: random.Random) -> str:
    return _first_free(names.other_tool_names(name, rng), query.functions)


def new_argument_names(function: Mapping[str, Any], rng: random.Random) -> dict[str, str]:
    old, new = argument_names(function), dict[str, str]()
    for name in old:
        new[name] = _first_free(names.other_argument_names(name, rng), [*old, *new.values()])
    return new


def restyled(query: Query, rng: random.Random) -> Query:
    """Every tool and argument name in another style, and every tool's description reworded."""
    gold = query.gold.name
    styles = [style for style in names.STYLES if style(names.words(gold) or [gold]) != gold]
    style = rng.choice(styles or names.STYLES)

    def styled(old: Iterable[str]) -> dict[str, str]:
        return {name: style(names.words(name)) or name for name in old}

    arguments = {name: styled(argument_names(function)) for name, function in query.functions.items()}
    query = rename(query, styled(arguments), arguments)
    functions = (offered["function"] for offered in query.tools)
    tools = [tool(f["name"], names.reword(f["description"], rng), f["parameters"]) for f in functions]
    return dataclasses.replace(query, tools=tools)


def with_look_alikes(query: Query, rng: random.Random) -> Query:
    """Two more tools that resemble the gold one in name and wording, and take its arguments."""
    gold, tools = query.gold_tool, list(query.tools)
    form, frame = rng.choice(_LOOK_ALIKES)
    retired = new_tool_name(gold["name"], query, rng)
    for name, description in ((form.format(gold["name"]), frame), (retired, _RETIRED)):
        look_alike = tool(name, description.format(gold["description"] or gold["name"]), gold["parameters"])
        tools.insert(rng.randint(0, len(tools)), look_alike)
    return dataclasses.replace(query, tools=tools)


def trap(query: Query, rng: random.Random) -> Query:
    """The gold tool gets a meaningless name, and a wrong tool gets its name."""
    meaningless = "".join(rng.choices(string.ascii_lowercase, k=rng.randint(4, 9)))
    return rename(query, {query.gold.name: meaningless, _wrong_tool(query, rng): query.gold.name}, {})


def swap(query: Query, rng: random.Random) -> Query:
    """The gold tool and a wrong one exchange names."""
    other = _wrong_tool(query, rng)
    return rename(query, {query.gold.name: other, other: query.gold.name}, {})


# C5 makes the very changes of C2 and C4, because each change draws from its own generator.
CONFIGURATIONS: dict[str, tuple[Callable[[Query, random.Random], Query], ...]] = {
    "C1": (),
    "C2": (other_tool,),
    "C3": (restyled,),
    "C4": (other_arguments,),
    "C5": (other_tool, other_arguments),
    "C6": (with_look_alikes,),
    "trap": (trap,),
    "swap": (swap,),
}
CONFLICTS = ("trap", "swap")  # ours, beside the paper's six


def configure(query: Query, seed: int) -> list[Case[Query]]:
    """The query in every configuration. Raises `Unposable` if one of the paper's six fails its check."""
    cases = []
    for configuration, changes in CONFIGURATIONS.items():
        # With its own id, a conflict may be missing while the six are still scored.
        is_conflict = configuration in CONFLICTS
        try:
            changed = query
            for change in changes:
                changed = change(changed, random.Random(f"{seed}/{query.id}/{change.__name__}"))
            case = pose(check(changed), configuration)
            cases.append(dataclasses.replace(case, id=case.key) if is_conflict else case)
        except Unposable:
            if not is_conflict:
                raise
    return cases


def pair(queries: Sequence[Query], count: int) -> list[Case[Query]]:
    """Up to `count` pairs of cases that share a tool list and need different tools."""
    cases: list[Case[Query]] = []
    # The queries of a pair are not independent, so their groups are resampled as one.
    linked = DisjointSet(query.group for query in queries)
    waiting = list(queries[: 3 * count])  # The cut keeps the pairs the same when data.limit grows.
    while waiting and len(cases) < 2 * count:
        first = waiting.pop(0)
        for second, tools in _partners(first, waiting):
            try:
                a, b = (pose(check(dataclasses.replace(q, tools=tools)), PAIRED) for q in (first, second))
            except Unposable:
                continue
            cases += [dataclasses.replace(a, partner=b.key), dataclasses.replace(b, partner=a.key)]
            linked.merge(a.group, b.group)
            waiting.remove(second)
            break
    return [dataclasses.replace(case, group=linked[case.group]) for case in cases]


def _wrong_tool(query: Query, rng: random.Random) -> str:
    """One whose name can be taken. A tool with no description is known by its name alone."""
    described = [name for name, function in query.functions.items() if function["description"]]
    if query.gold.name not in described or len(described) < 2:
        raise Unposable("too few tools have a description")
    return rng.choice([name for name in described if name != query.gold.name])


def _first_free(candidates: Iterable[str], taken: Collection[str]) -> str:
    for name in candidates:
        if not any(names.same(name, other) for other in taken):
            return name
    raise Unposable("no other name is free")


def _partners(first: Query, others: Sequence[Query]) -> Iterator[tuple[Query, list[Tool]]]:
    """Those with the same tools already, then the most alike whose tool cannot do the first one's job."""
    others = [other for other in others if other.gold.name != first.gold.name]
    yield from ((other, first.tools) for other in others if other.tools == first.tools)
    apart = [other for other in others if unrelated(first.gold_tool, other.gold_tool)]
    for other in sorted(apart, key=lambda q: -overlap(first.gold_tool, q.gold_tool)):
        both = sorted((first.gold_tool, other.gold_tool), key=lambda function: function["name"])
        yield other, [{"type": "function", "function": function} for function in both]
