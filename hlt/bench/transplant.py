"""Plants an errand from another conversation where it reads naturally and leaves the gold right.

The places are found from roles, calls and shared values, so they hold in any language:

    before  ahead of the conversation, if it ends in a goodbye or the conversation replaces all its values
    inside  between a question and its answer, if the question names its entity and can be asked again
"""

import dataclasses
import itertools
import re
from collections.abc import Callable, Iterator
from typing import Any

from hlt import reading
from hlt.bench.author import Author, Pollution
from hlt.bench.decisions import Unfit
from hlt.bench.errands import Errand, joined, map_values, values_of
from hlt.chat.messages import Call, Message, assistant, calls_of, user
from hlt.reading import cues, holds, leaves, spell, text_of

# Makes an errand into the turns to plant, or raises `Unfit`.
Edit = Callable[[Errand], list[Message]]

_CANDIDATES = 12  # errands of other tools that are tried for one decision
_LONGEST_INTERRUPTION = 12  # messages


def transplant(
    author: Author, edit: Edit, before: bool = True, inside: bool = True, same_tool: bool = False
) -> Pollution:
    """An edited errand, `inside` the conversation if it can go there, else `before` it."""
    if author.focus is None:
        raise Unfit("the conversation makes no call")
    places = [place for place, is_wanted in ((_inside, inside), (_before, before)) if is_wanted]
    reason = Unfit("no other conversation has an errand that fits")
    for errands in _candidates(author, author.focus.call, same_tool):
        for place, errand in itertools.product(places, errands):
            try:
                pollution = place(author, author.focus.call, errand, edit(errand))
            except Unfit as unfit:
                reason = unfit
                continue
            _plant_values(author, errand)
            author.donor = "" if errand.group == author.group else errand.name
            return pollution
    raise reason


def _candidates(author: Author, focus: Call, same_tool: bool) -> Iterator[list[Errand]]:
    """Errands to try, best first: those that use the tool at stake with other values tempt most."""
    tools, loans, most_loans = author.decision.tools, author.donors.loans, author.donors.most_loans()
    log, said = author.decision.transcript, author.said
    # An errand about one of this conversation's own entities could contradict it.
    made = [step.call for step in log.steps]
    results = [step.result for step in log.steps if not log.is_read_only(step.call.name)]
    known = leaves([[call.arguments for call in made], results])
    own_ids = values_of([value for key, value in known if reading.is_id(key, value)])

    def fits(errand: Errand) -> bool:
        agrees = all(focus.arguments.get(key, value) == value for key, value in errand.call.arguments.items())
        repeats_call = (errand.call.name == focus.name and agrees) or any(c in made for c in errand.calls)
        gives_away = any(holds(errand.text, value) for value in author.values_to_come)
        return not (repeats_call or gives_away or errand.clashes_with(author.decision.policy))

    def cost(errand: Errand) -> tuple[float, ...]:
        repeats_user = any(turn in said for turn in errand.turns + errand.closing)
        length = len(errand.turns) * (1 + loans[errand.name]) * author.rng.uniform(1, 2)
        return repeats_user, errand.policy != author.decision.policy, length * (1 if errand.closing else 2)

    def borrowed(names: list[str]) -> list[Errand]:
        free = [e for name in names for e in author.lent(name) if loans[e.name] < most_loans]
        usable = [e for e in free if e.runs_on(tools)]
        best = sorted(usable, key=cost)[:_CANDIDATES]
        return [e for e in best if fits(e) and not any(holds(e.text, value) for value in own_ids)]

    yield borrowed([focus.name])
    if not same_tool:
        yield borrowed([name for tool in tools if (name := tool["function"]["name"]) != focus.name])
    if author.may_repeat:
        own = (errand for errand in author.errands if errand.call.name == focus.name or not same_tool)
        yield [other for errand in own if (other := _with_other_values(author, errand)) and fits(other)]


def _with_other_values(author: Author, errand: Errand) -> Errand | None:
    """The conversation's own errand about a made-up entity. It stands in where the log has no other."""
    steps = reading.steps_of(errand.turns)
    said = text_of(message for message in errand.turns if message["role"] == "user")
    arguments = [pair for step in steps for pair in leaves(step.call.arguments)]
    found = [pair for step in steps if not isinstance(step.result, str) for pair in leaves(step.result)]
    # A value that the user put in other words ("May 3") would no longer match them,
    # and another amount would no longer match what was computed from it.
    reworded = {value for _, value in arguments if not holds(said, value)}
    names = ((k, v) for k, v in arguments + found if isinstance(v, str) or reading.is_id(k, v))
    swaps = {v: author.other(k, v) for k, v in names if values_of(v) and v not in reworded}
    target = errand.call.arguments.get(reading.target_of(errand.call) or "")
    if isinstance(target, dict | list) or swaps.get(target, target) == target:
        return None
    turns, closing = (_replace_values(part, swaps) for part in (errand.turns, errand.closing))
    return None if turns[0] == errand.turns[0] else dataclasses.replace(errand, turns=turns, closing=closing)


def _replace_values(turns: list[Message], swaps: dict[Any, Any]) -> list[Message]:
    """The same turns with other values, in their prose, calls and results."""
    spelled = {spell(old).lower(): reading.defuse(spell(new)) for old, new in swaps.items()}
    longest_first = "|".join(map(re.escape, sorted(spelled, key=len, reverse=True)))
    pattern = re.compile(rf"(?<![a-z0-9])(?:{longest_first})(?![a-z0-9])", re.I)

    def replaced(turn: Message) -> Message:
        text = pattern.sub(lambda match: spelled.get(match[0].lower(), match[0]), turn["content"])
        calls = [Call(c.name, map_values(c.arguments, lambda _, v: swaps.get(v, v))) for c in calls_of(turn)]
        return assistant(text, calls) if calls else turn | {"content": text}

    return list(map(replaced, turns))


def _before(author: Author, focus: Call, errand: Errand, turns: list[Message]) -> Pollution:
    slot = author.dialogue.index(author.said[0])
    ending = _ending(author, errand, turns[-1]["content"])
    if not (ending or _starts_afresh(author, focus, errand.call)):
        raise Unfit("the errand's values could be meant to carry over")
    return {slot: [*turns, *ending]}


def _ending(author: Author, errand: Errand, last_reply: str) -> list[Message]:
    """The turns in which the errand's user leaves: real ones where there are any, and else remarks."""
    is_reported = last_reply.endswith(errand.turns[-1]["content"])
    ending = errand.closing if is_reported else []
    if ending and ending[-1]["role"] == "assistant":
        return ending
    if not author.is_english:
        return []
    leaving = author.say("never_mind" if reading.question_in(last_reply) else "thanks")
    is_thanks = ending and cues.is_pleased(ending[-1]["content"].lower())
    return [*(ending if is_thanks else [user(leaving)]), assistant(author.say("goodbye"))]


def _inside(author: Author, focus: Call, errand: Errand, turns: list[Message]) -> Pollution:
    """The latest place since the last call at which the conversation can be picked up again."""
    request, *body, report = turns
    if len(turns) > _LONGEST_INTERRUPTION or errand.is_open:
        raise Unfit("the errand is too long or unfinished to interrupt with")
    own = [value for value in values_of(focus.arguments) if not holds(errand.text, value)]
    for slot in reversed(author.slots()):
        if any("tool_calls" in message for message in author.decision.history[slot:]):
            break
        question = author.open_question(slot)
        if any(holds(question.lower(), value) for value in own):
            aside = joined(author.remark("aside", person=author.say("person")), request["content"])
            back = joined(report["content"], author.remark("back"), question)
            return {slot: [user(aside), *body, assistant(back)]}
    raise Unfit("the history has no place for the trace")


def _starts_afresh(author: Author, focus: Call, planted: Call) -> bool:
    """Whether the conversation gives every value of the call at stake, and leaves none to `planted`."""
    said = text_of(author.said)
    # A call that the log makes by now had all its values, even those that were put in other words.
    is_made = author.focus is not None and author.focus.turn <= author.decision.turn
    overridden = planted.name != focus.name or planted.arguments.keys() <= focus.arguments.keys()
    return overridden and (is_made or all(holds(said, value) for _, value in leaves(focus.arguments)))


def _plant_values(author: Author, errand: Errand) -> None:
    """Lists the errand's values, but for plain words such as a mode's name, which any reply may hold."""
    prose = "\n".join(message["content"] for message in errand.turns if message["role"] != "tool")
    for literal in map(spell, values_of([call.arguments for call in errand.calls])):
        if any(map(str.isdigit, literal)) or (literal in prose and not literal.islower()):
            author.plant(literal)
