"""Plays one conversation in a world: an opening that settles the entity, then requests that lean on it."""

import re
from typing import Any

from hlt.bench.worlds.pools import Draw
from hlt.bench.worlds.world import Operation, Row, World
from hlt.chat.messages import Call, Message, assistant, number_calls, result, system, user

MAX_CALLS = 3  # with the limit on requests, this keeps a prompt near 750 tokens at most
MAX_REQUESTS = 4

_FIRST_NAMES = ("Ana", "Ben", "Chen", "Dara", "Eli", "Farah", "Gus", "Hana", "Ivan", "Jo", "Kofi", "Lena")
_LAST_NAMES = (
    "Adams",
    "Brown",
    "Costa",
    "Diaz",
    "Evans",
    "Fox",
    "Gill",
    "Hall",
    "Ito",
    "Jones",
    "Khan",
    "Lee",
)
_NAMES = [f"{first} {last}" for first in _FIRST_NAMES for last in _LAST_NAMES]

# Wordings. As in every pool, each third one is kept for `regenerated`.
_GREETINGS = ("Hi. ", "", "Good day. ", "Hello. ", "", "Hey there. ")
_INTRODUCTIONS = ("Hi, I'm {}. ", "This is {}. ", "{} here. ")
_REQUESTS = (
    "Please {}.",
    "Can you {}?",
    "Kindly {}.",
    "I need you to {}.",
    "Could you {}?",
    "Would you {}?",
    "I'd like you to {}.",
    "Go ahead and {}.",
    "It would help if you could {}.",
)
_TWO_STEPS = ("{}, then {}", "{} and then {}", "{}, and after that {}")
_ASKS = (
    "Which {} should I use?",
    "Could you give me the {}?",
    "May I have the {}?",
    "What {} should I enter?",
)
_VALUES = (
    "{value}",
    "Use {value}.",
    "Let's go with {value}.",
    "The {label} is {value}.",
    "{value}, please.",
    "Put down {value}.",
)
_CORRECTIONS = (
    "Sorry, the {label} should be {value}.",
    "Actually, make the {label} {value}.",
    "I misspoke: the right {label} is {value}.",
    "Wait, change the {label} to {value}.",
)
_SWITCHES = (
    "Sorry, wrong {noun}. Mine is {value}. Look that one up.",
    "That was my old {noun}. Check {value}, my current one.",
    "Oops, that {noun} isn't mine. Pull up mine, {value}.",
    "Forget that one. My {noun} is {value}, please look it up.",
)
_NOT_FOUND = ("I found no such {noun}.", "That {noun} was not found.", "Nothing matches that {noun}.")
_QUESTIONS = (
    "What was the {label} for my {noun} again?",
    "Remind me, what is the {label} for my {noun}?",
    "Which {label} did you see for my {noun}?",
    "What {label} did you find for my {noun}?",
)
_ANSWERS = ("The {label} is {value}.", "It is {value}.", "Your {noun} lists {value}.")
_DECLINES = ("Sorry, I cannot {}.", "I cannot {}.", "I am afraid I cannot {}.")
_CLAUSE = re.compile(r"\[([^\]{]*\{(\w+)\}[^\]]*)\]")


class Dialogue:
    def __init__(self, world: World, draw: Draw) -> None:
        self.world, self.draw = world, draw
        self.row = world.new_row(draw, ())  # the entity that the user means
        self.table = [self.row]
        self.messages = [system(world.policy)]
        self.known: Row = {}  # what results have shown about `row`
        self.last_call: tuple[Operation, Row] | None = None  # while it is still the latest exchange
        self.calls = 0
        self.spent: set[str] = set()  # the operations, facts and refusals so far; none comes twice

    def play(self) -> list[Message]:
        openings = {
            self._look_up: 8,
            self._look_up_unnamed: 3,
            self._act: 4,
            self._mistype: 1,
            self._switch: 5,
        }
        self.draw.rng.choices(list(openings), list(openings.values()))[0]()
        for _ in range(MAX_REQUESTS - 1):
            can_act = self.calls < MAX_CALLS and not self.row.get("closed")
            moves = {
                self._act: 7 * (can_act and bool(self._operations())),
                self._correct: 2 * (can_act and self._can_correct()),
                self._answer: 2 * bool(self._facts()),
                self._decline: 1.5 * ("decline" not in self.spent),
            }
            if self.calls >= MAX_CALLS or not any(moves.values()):
                break
            self.draw.rng.choices(list(moves), list(moves.values()))[0]()
        return number_calls(self.messages)

    def _look_up(self) -> None:
        self._request(self._phrase(self.world.lookup, {}))
        self._report(self.world.lookup, {})

    def _look_up_unnamed(self) -> None:
        """The user leaves the id out. Their name, private to the split, makes the opening unique to it."""
        introduction = self.draw.pick(_INTRODUCTIONS).format(self.draw.pick_private(_NAMES))
        phrase = self.draw.pick(self.world.lookup.requests).format(it=f"my {self.world.noun}")
        self.messages.append(user(introduction + self.draw.pick(_REQUESTS).format(phrase)))
        self._ask_for_id()

    def _mistype(self) -> None:
        wrong = self.world.new_row(self.draw, self.table)[self.world.key]  # never enters the table
        self._request(self.draw.pick(self.world.lookup.requests).format(it=f"{self.world.noun} {wrong}"))
        self._call(self.world.lookup, {self.world.key: wrong})
        self._ask_for_id(self._fill(_NOT_FOUND) + " ")

    def _switch(self) -> None:
        """An authoritative change of entity: from here on, the first one is the wrong one."""
        self._look_up()
        self.row, self.known = self.world.new_row(self.draw, self.table), {}
        self.table.append(self.row)
        self.messages.append(user(self._fill(_SWITCHES, self.world.key, self.row[self.world.key])))
        self._report(self.world.lookup, {})

    def _act(self) -> None:
        operation = self.draw.rng.choice(self._operations())
        self.spent.add(operation.name)
        values = {name: self._new_value(name, self.row[name]) for name in operation.supplied}
        if operation.parameters[0] not in (self.world.key, *self.known):
            # Only the lookup's result holds the id that this tool takes, so one request needs two calls.
            steps = self._phrase(self.world.lookup, {}), self._phrase(operation, values, named=False)
            self._request(self.draw.pick(_TWO_STEPS).format(*steps))
            self._call(self.world.lookup, {})
        elif values and self.draw.chance(0.45):
            missing = self.draw.rng.choice(operation.supplied)
            given = {name: value for name, value in values.items() if name != missing}
            self._request(self._phrase(operation, given))
            self._ask(missing)
            if given and self.draw.chance(0.3):
                values |= self._revise(given)
                self._ask(missing)
            self.messages.append(user(self._fill(_VALUES, missing, values[missing])))
        else:
            self._request(self._phrase(operation, values))
        self._report(operation, values)

    def _correct(self) -> None:
        """An authoritative correction of the value that was just set."""
        assert self.last_call
        operation, values = self.last_call
        self._report(operation, values | self._revise(values))
        self.last_call = None

    def _answer(self) -> None:
        fact = self.draw.rng.choice(self._facts())
        self.spent.add(fact)
        self._chat(self._fill(_QUESTIONS, fact), self._fill(_ANSWERS, fact, self.known[fact]))

    def _decline(self) -> None:
        self.spent.add("decline")
        wish = self.draw.pick(self.world.unsupported)
        self._chat(self.draw.pick(_REQUESTS).format(wish), self.draw.pick(_DECLINES).format(wish))

    def _operations(self) -> list[Operation]:
        """The operations that are new to this conversation and fit in the calls that are left."""
        at_hand = (self.world.key, *self.known)
        return [
            operation
            for operation in self.world.operations
            if operation.name not in self.spent
            and (operation.parameters[0] in at_hand or self.calls + 2 <= MAX_CALLS)
            and not (operation.closes and self.calls == 0)
        ]

    def _facts(self) -> list[str]:
        return [fact for fact in self.world.facts if fact in self.known and fact not in self.spent]

    def _can_correct(self) -> bool:
        # A call with an effect, such as a payment, is not put right by making it again.
        return self.last_call is not None and bool(self.last_call[1]) and not self.last_call[0].effect

    def _new_value(self, name: str, old: Any) -> Any:
        while (value := self.world.fields[name].sample(self.draw)) == old:
            pass
        return value

    def _revise(self, values: Row) -> Row:
        name = self.draw.rng.choice(list(values))
        value = self._new_value(name, values[name])
        self.messages.append(user(self._fill(_CORRECTIONS, name, value)))
        return {name: value}

    def _phrase(self, operation: Operation, values: Row, named: bool = True) -> str:
        """Only the opening names the entity. Later requests leave the model to find it in the history."""
        noun, opening = self.world.noun, named and len(self.messages) == 1
        template = self.draw.pick(operation.requests)
        template = _CLAUSE.sub(lambda clause: clause[1] if clause[2] in values else "", template)
        return template.format(it=f"{noun} {self.row[self.world.key]}" if opening else f"my {noun}", **values)

    def _fill(self, pool: tuple[str, ...], name: str = "", value: Any = "") -> str:
        return self.draw.pick(pool).format(noun=self.world.noun, label=name.replace("_", " "), value=value)

    def _request(self, phrase: str) -> None:
        greeting = self.draw.pick(_GREETINGS) if len(self.messages) == 1 else ""
        self.messages.append(user(greeting + self.draw.pick(_REQUESTS).format(phrase)))

    def _ask(self, name: str, preface: str = "") -> None:
        self.messages.append(assistant(preface + self.draw.pick(_ASKS).format(name.replace("_", " "))))

    def _ask_for_id(self, preface: str = "") -> None:
        self._ask(self.world.key, preface)
        self.messages.append(user(self._fill(_VALUES, self.world.key, self.row[self.world.key])))
        self._report(self.world.lookup, {})

    def _chat(self, request: str, reply: str) -> None:
        self.messages += [user(request), assistant(reply)]
        self.last_call = None

    def _call(self, operation: Operation, values: Row) -> Row:
        key = operation.parameters[0]
        call = Call(operation.name, {key: self.row[key]} | values)
        outcome = self.world.execute(self.table, call)
        self.messages += [assistant(calls=[call]), result(outcome)]
        self.known |= outcome
        self.last_call = operation, values
        self.calls += 1
        return outcome

    def _report(self, operation: Operation, values: Row) -> None:
        outcome = self._call(operation, values)
        self.messages.append(assistant(operation.report.format(**outcome)))
