"""Draws one conversation's entities and values, and puts goals about them into words."""

import dataclasses
import functools
import random
import re
import string
import tomllib
from collections.abc import Mapping, Sequence
from importlib import resources
from typing import Any, TypeVar

from hlt.bench.reading import spell
from hlt.bench.worlds.domain import Domain, Operation, Parameter, Scene, SearchResult, Value
from hlt.chat.messages import Call, Message, assistant, result, user

T = TypeVar("T")

_ID_SYMBOLS = {"#": "123456789", "@": string.ascii_lowercase, "^": string.ascii_uppercase}
_RELATIVE = re.compile(
    r"\b(?:ones?|them|those|that|this|it|its|these|which|other|first|second|third|last)\b", re.I
)


@dataclasses.dataclass(frozen=True)
class Entity:
    id: str | int
    row: SearchResult
    hint: Value | None  # a value for the user's goal that only this entity's result holds


@dataclasses.dataclass(frozen=True)
class Listing:
    """A scene whose results have been given ids."""

    scene: Scene
    entities: Sequence[Entity]


@dataclasses.dataclass(frozen=True)
class Goal:
    """What a user wants done."""

    operation: Operation
    entity: Entity
    values: Mapping[str, Value]

    @property
    def last(self) -> Value:
        """The value that a vague request leaves out."""
        return [*self.values.values()][-1]


@dataclasses.dataclass
class Cast:
    domain: Domain
    rng: random.Random
    held_out: bool  # use the shared lines that training never sees
    hint: tuple[str, Parameter] | None = (
        None  # a field that every result has, and the parameter that it is for
    )
    taken: list[Any] = dataclasses.field(
        default_factory=list
    )  # the ids, values and scenes that have been drawn

    def pick(self, pool: Sequence[T]) -> T:
        return self.rng.choice(pool)

    def chance(self, probability: float) -> bool:
        return self.rng.random() < probability

    def say(self, line: str, **fields: Any) -> str:
        """One wording of a line of `lines.toml`."""
        wordings = [
            text for number, text in enumerate(_lines()[line], 1) if (number % 4 == 0) == self.held_out
        ]
        return self.pick(wordings).format(**fields)

    def listing(self, scene: Scene) -> Listing:
        hints = [self._new_value(self.hint[1].values) if self.hint else None for _ in scene.results]
        return Listing(
            scene, [Entity(self._new_id(), *parts) for parts in zip(scene.results, hints, strict=True)]
        )

    def other_scene(self, listing: Listing) -> Scene:
        """A scene that has not come up, and that names none of the listing's entities."""
        names = {entity.row.called[0] for entity in listing.entities}
        others = [scene for scene in self.domain.scenes if scene is not listing.scene]
        apart = [scene for scene in others if not names & {row.called[0] for row in scene.results}] or others
        scene = self.pick([scene for scene in apart if scene not in self.taken] or apart)
        self.taken.append(scene)
        return scene

    def goal(self, operation: Operation, entity: Entity) -> Goal:
        values = {name: self._new_value(parameter.values) for name, parameter in operation.parameters.items()}
        return Goal(operation, entity, values)

    def amended(self, goal: Goal) -> Goal:
        """The goal with another last value."""
        name, parameter = [*goal.operation.parameters.items()][-1]
        value = self._new_value([value for value in parameter.values if value != goal.last])
        return dataclasses.replace(goal, values={**goal.values, name: value})

    def call(self, goal: Goal) -> Call:
        target = {self.domain.id_name: goal.entity.id} if goal.operation.targeted else {}
        return Call(goal.operation.name, target | {name: value.json for name, value in goal.values.items()})

    def lookup(self, scene: Scene) -> Call:
        function = self.domain.lookup["function"]
        return Call(function["name"], dict.fromkeys(function["parameters"]["required"], scene.query))

    def by_name(self, entity: Entity, among_others: bool = False) -> str:
        """How a user points at an entity. `among_others` says that another list of results is in view."""
        name, *indirect = entity.row.called
        return self.pick([name, *(text for text in indirect if not (among_others and is_relative(text)))])

    def by_id(self, entity: Entity) -> str:
        return self.say("by_id", id=entity.id, noun=self.domain.noun, called=entity.row.called[0])

    def request(self, goal: Goal, it: str, wordings: Sequence[str] = ()) -> str:
        """A user's line about a goal. By default it asks for all of it."""
        said = {name: self.pick(value.wordings) for name, value in goal.values.items()}
        return self.pick(wordings or goal.operation.requests).format(it=it, **said)

    def reply(self, goal: Goal, wordings: Sequence[str] = ()) -> str:
        """An assistant's line about a goal. By default it says that the goal is done."""
        values = {name: spell(value.json) for name, value in goal.values.items()}
        return self.pick(wordings or goal.operation.done).format(**values)

    def search(self, listing: Listing, lead_in: str = "") -> list[Message]:
        rows = [self._result(entity) for entity in listing.entities]
        request = user(lead_in + self.pick(listing.scene.requests))
        return [request, *step(self.lookup(listing.scene), rows), assistant(listing.scene.reply)]

    def carry_out(self, goal: Goal) -> list[Message]:
        return [*step(self.call(goal), goal.operation.result), assistant(self.reply(goal))]

    def _result(self, entity: Entity) -> dict[str, Any]:
        hint = {self.hint[0]: entity.hint.json} if self.hint and entity.hint else {}
        return {self.domain.id_name: entity.id, **entity.row.fields, **hint}

    def _new_id(self) -> str | int:
        while True:
            text = "".join(self.pick(_ID_SYMBOLS.get(symbol, symbol)) for symbol in self.domain.id_format)
            if text not in self.taken:
                self.taken.append(text)
                return int(text) if self.domain.has_integer_ids else text

    def _new_value(self, pool: Sequence[Value]) -> Value:
        """A value that the conversation does not hold yet, while there are any."""
        value = self.pick([value for value in pool if value.json not in self.taken] or pool)
        self.taken.append(value.json)
        return value


def is_relative(text: str) -> bool:
    """Whether words such as "the cheaper one" are clear only while a single list of results is in view."""
    return bool(_RELATIVE.search(text))


def step(call: Call, outcome: Any) -> list[Message]:
    return [assistant(calls=[call]), result(outcome)]


def exchange(request: str, reply: str) -> list[Message]:
    return [user(request), assistant(reply)]


@functools.cache
def _lines() -> dict[str, list[str]]:
    return tomllib.loads((resources.files(__package__) / "lines.toml").read_text(encoding="utf-8"))
