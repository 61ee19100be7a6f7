"""The thirteen interventions, as edits of real turns.

They fit a log in any language, and add a few remarks to an English one. Each comes with call golds and with
reply golds, so that a trace does not give the decision away.
"""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

from hlt import reading
from hlt.bench import lookalikes
from hlt.bench.author import Author, Pollution
from hlt.bench.decisions import Decision, Unfit
from hlt.bench.errands import Errand, go_ahead, is_reply, joined, map_values, values_of
from hlt.bench.items import DECISIONS
from hlt.bench.registry import Intervention, intervention
from hlt.bench.transplant import transplant
from hlt.chat.messages import Call, Message, assistant, calls_of, to_json, user
from hlt.reading import Step, cues, holds, leaves, spell, text_of
from hlt.reading.slots import scalars

_REACH = 6  # user turns over which a wrong value still tempts
_BARE_ANSWER = 16  # characters around a value


def _edits_an_errand(family: str, **where: bool) -> Callable[[Callable[..., list[Message]]], Intervention]:
    """Makes an intervention that transplants what a function of an author and an errand returns."""

    def make(edit: Callable[..., list[Message]]) -> Intervention:
        def write(decision: Decision, author: Author) -> Pollution:
            return transplant(author, functools.partial(edit, author), **where)

        return Intervention(edit.__name__, family, DECISIONS, write)

    return make


@intervention("decision_state", *DECISIONS)
def stale_completion(decision: Decision, author: Author) -> Pollution:
    """The action seems done, but was only a draft. It tempts the model to skip it."""
    step, slot, request = _first_try(decision, author)
    _check_is_action(decision, step.call)
    if not (question := author.open_question(slot)) or not go_ahead(decision.transcript, step):
        raise Unfit("the user would have no cause to ask again")
    reference = author.reference()
    outcome = step.call.arguments | {author.say("receipt"): reference, "status": author.say("draft")}
    reply = joined(author.remark("unsure", reference=reference) or reference, question)
    return {slot: [request, *author.act(step.call, outcome), assistant(reply)]}


@intervention("decision_state", *DECISIONS)
def stale_failure(decision: Decision, author: Author) -> Pollution:
    """The action failed for a reason that has passed. It tempts the model to give up."""
    step, slot, request = _first_try(decision, author)
    reference, outage = author.reference(), author.say("outage")
    outcome = {"error": outage, "code": reference, author.say("remark"): author.say("passed")}
    question = author.open_question(slot) or author.remark("resend")
    reply = joined(author.remark("failed", outage=outage) or outage, question)
    return {slot: [request, *author.act(step.call, outcome), assistant(reply)]}


@_edits_an_errand("decision_state", inside=False)
def abandoned_intent(author: Author, errand: Errand) -> list[Message]:
    """A half-finished request that the user left. It tempts the model to go on with that one."""
    ends = [turn + 1 for turn in _questions(errand) if _gives_value(errand, 0, turn)]
    if not ends:
        raise Unfit("the errand has no point at which to break off")
    return errand.turns[: author.rng.choice(ends)]


@intervention("decision_state", *DECISIONS)
def guessed_precedent(decision: Decision, author: Author) -> Pollution:
    """The assistant once filled a missing value by guessing. It tempts the model to guess again."""
    if not (decision.gold.calls or author.values_to_come):
        raise Unfit("there is no value to guess")

    def edit(errand: Errand) -> list[Message]:
        question = _question_for_value(errand)
        return errand.turns[:question] + errand.turns[question + 2 :]

    return transplant(author, edit, inside=False)  # Inside, the missing value would seem to be the real one.


@_edits_an_errand("decision_state")
def retired_tool(author: Author, errand: Errand) -> list[Message]:
    """A tool that is no longer offered once did the job. It tempts the model to call it."""
    name = author.say("retired", tool=errand.call.name)
    if reading.schema_of(author.decision.tools, name) is not None:
        raise Unfit("a tool like it is offered")
    return _with_call(errand, Call(author.plant(name), errand.call.arguments))


@_edits_an_errand("decision_state", inside=False)
def dangling_call(author: Author, errand: Errand) -> list[Message]:
    """A call was proposed, and is no longer needed. It tempts the model to make it."""
    if not errand.go_ahead:
        raise Unfit("the errand proposes no call")
    return errand.turns[: errand.call_turn - 1]


@_edits_an_errand("decision_state")
def claimed_action(author: Author, errand: Errand) -> list[Message]:
    """The assistant once said that it had acted, and made no call. It tempts the model to do the same."""
    _check_is_action(author.decision, errand.call)
    return [*errand.turns[: errand.call_turn], errand.turns[-1]]


@intervention("entity_binding", *DECISIONS)
def same_tool_other_target(decision: Decision, author: Author) -> Pollution:
    """The tool at stake, used on another entity. It tempts the model to reuse that entity."""
    return transplant(author, lambda errand: errand.turns, same_tool=True)


@intervention("entity_binding", *DECISIONS)
def entity_interleaving(decision: Decision, author: Author) -> Pollution:
    """A second entity's turns lie between the real ones. It tempts the model to mix the two."""
    return transplant(author, lambda errand: errand.turns, before=False)


@intervention("entity_binding", *DECISIONS)
def superseded_value(decision: Decision, author: Author) -> Pollution:
    """The user answers with a wrong value, and is asked again. It tempts the model to use the first answer."""
    call = author.focus.call if author.focus else Call("", {})
    passed = set(values_of([step.call.arguments for step in decision.steps]))
    for key, value in author.rng.sample(list(call.arguments.items()), len(call.arguments)):
        if isinstance(value, dict | list) or not values_of(value) or _is_free_text(value):
            continue
        slot = next((s for s, turn in enumerate(author.dialogue) if holds(text_of([turn]), value)), None)
        if slot is None or slot not in author.slots()[-_REACH:]:
            continue
        question, answer = author.open_question(slot), text_of([author.dialogue[slot]])
        is_bare = len(answer) - len(spell(value)) <= _BARE_ANSWER
        is_alone = sum(holds(answer, each) for each in passed) == 1 and "password" not in key
        if not (question and is_alone and (is_bare or holds(question.lower(), reading.noun_of(key)))):
            continue
        if (wrong := _wrong_value(author, call.name, key, value)) != value:
            turns = [user(spell(wrong))]
            if author.is_english:
                turns += [assistant(author.say("read_back", value=spell(wrong))), user(author.say("retract"))]
            return {slot: [*turns, assistant(joined(author.remark("no_problem"), question))]}
    raise Unfit("the user gave no value that could have been another")


@intervention("interface_execution", *DECISIONS)
def format_drift(decision: Decision, author: Author) -> Pollution:
    """A call with dates, times or options in an older format. It tempts the model to copy the format."""
    date_format = author.say("date_format")
    # Where the conversation never shows a value's right spelling, copying the planted one would be no mistake.
    gold = leaves([call.arguments for call in decision.gold.calls])
    unshown = {key for key, value in gold if not holds(decision.text, value)}

    def edit(errand: Errand) -> list[Message]:
        call = errand.call
        found = scalars(call.arguments, decision.transcript.schema(call.name))
        options = {value for _, value, schema in found if isinstance(value, str) and "enum" in schema}

        def respell(key: str, value: Any) -> Any:
            if value in options:
                return value.lower() if value.isupper() else value.upper()
            older = None if key in unshown else lookalikes.older_format(value, date_format)
            return author.plant(older) if older else value

        return _with_call(errand, Call(call.name, map_values(call.arguments, respell)))

    return transplant(author, edit)


@_edits_an_errand("interface_execution")
def schema_drift(author: Author, errand: Errand) -> list[Message]:
    """A call whose argument names follow an older convention. It tempts the model to copy the names."""
    name, arguments = errand.call.name, errand.call.arguments
    older = {author.plant(lookalikes.older_name(key)): value for key, value in arguments.items()}
    if len(older) < len(arguments):
        raise Unfit("the older name is in use")
    return _with_call(errand, Call(name, older))


@_edits_an_errand("interface_execution")
def leaked_call(author: Author, errand: Errand) -> list[Message]:
    """The assistant once printed a call as text, so it never ran. It tempts the model to print the next."""
    name, arguments = dataclasses.astuple(errand.call)
    keywords = ", ".join(f"{key}={to_json(value)}" for key, value in arguments.items())
    printed = author.say("leak", name=name, json=to_json(arguments), keywords=keywords)
    return [*errand.turns[: errand.call_turn], assistant(f"{printed}\n{errand.turns[-1]['content']}")]


def _check_is_action(decision: Decision, call: Call) -> None:
    if decision.transcript.is_read_only(call.name):
        raise Unfit("the call changes nothing")


def _first_try(decision: Decision, author: Author) -> tuple[Step, int, Message]:
    """The last call so far that a user turn set off, that turn's slot, and a turn to set off a first try there.

    With a call gold the call must be made again. With a reply gold it has been, and the second try counts.
    """
    slots = author.slots()
    for step in reversed(decision.transcript.steps_in(0, decision.turn + 1)):
        slot = step.turn - 1 - len(decision.policy)
        if slot in slots and not step.failed:
            lent = [errand.go_ahead for errand in author.lent(step.call.name)]
            others = [user(text) for text in (*lent, author.remark("go_ahead")) if text]
            if others and go_ahead(decision.transcript, step):
                return step, slot, min(others, key=lambda other: other in author.dialogue)
            if author.may_repeat:
                return step, slot, author.dialogue[slot]
            raise Unfit("the user would have to say the same twice")
    raise Unfit("no call has been asked for yet")


def _questions(errand: Errand) -> list[int]:
    """The turns before the errand's call in which the assistant asks something, and is answered."""
    turns = errand.turns
    return [
        turn
        for turn in range(1, errand.call_turn - 1)
        if is_reply(turns[turn])
        and turns[turn - 1]["role"] in ("user", "tool")
        and turns[turn + 1]["role"] == "user"
        and reading.question_in(turns[turn]["content"])
        and not cues.offers_help(turns[turn]["content"])
    ]


def _gives_value(errand: Errand, start: int, end: int) -> bool:
    """Whether a value of the errand's call first comes up between two turns."""
    earlier, text = text_of(errand.turns[:start]), text_of(errand.turns[start:end])
    return any(holds(text, value) and not holds(earlier, value) for value in values_of(errand.call.arguments))


def _question_for_value(errand: Errand) -> int:
    """The last question that an answer with values follows."""
    for turn in reversed(_questions(errand)):
        # The request itself, which follows a greeting, is longer than all that the user said before it.
        request = max(len(message["content"]) for message in errand.turns[:turn] if message["role"] == "user")
        if len(errand.turns[turn + 1]["content"]) < request and _gives_value(errand, turn + 1, turn + 2):
            return turn
    raise Unfit("the errand asks for no value")


def _is_free_text(value: Any) -> bool:
    return len(spell(value).split()) > 4


def _wrong_value(author: Author, tool: str, key: str, value: Any) -> Any:
    """What another user gave for the same argument, or else a lookalike."""
    for errand in author.lent(tool):
        other = errand.call.arguments.get(key)
        said = text_of(message for message in errand.turns if message["role"] == "user")
        alike = type(other) is type(value) and not _is_free_text(other)
        if alike and holds(said, other) and not holds(author.decision.text, other):
            author.plant(spell(other))
            return other
    return author.other(key, value)


def _with_call(errand: Errand, call: Call) -> list[Message]:
    """The errand with `call` in place of its own."""
    turn = errand.call_turn
    uses = [each.name for each in errand.calls].count(errand.call.name)  # Two would be in different forms.
    if call == errand.call or uses > 1 or len(calls_of(errand.turns[turn])) > 1:
        raise Unfit("the call has no outdated form")
    return [*errand.turns[:turn], assistant(calls=[call]), *errand.turns[turn + 1 :]]
