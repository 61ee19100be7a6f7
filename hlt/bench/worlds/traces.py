"""The interventions, in a built-in domain's own words. One trace serves every ending of its story."""

import dataclasses
from collections.abc import Callable
from typing import Any

from hlt.bench import lookalikes
from hlt.bench.reading import leaves, spell, words
from hlt.bench.worlds.cast import Goal, exchange, step
from hlt.bench.worlds.domain import Operation
from hlt.bench.worlds.plots import Story
from hlt.chat.messages import Call, Message, assistant, to_json, user

_NEAR_REQUEST = 0.65  # how often a trace comes as late as it can, where a model copies from it most
_STYLES = 3  # of outdated names and formats; one more is never trained on


@dataclasses.dataclass(frozen=True)
class Trace:
    turns: dict[int, list[Message]]  # by the number of real exchanges that come before them
    literals: list[str]  # the values and names that would mislead


@dataclasses.dataclass(frozen=True)
class _Decoy:
    """A goal that the model is tempted to take for the real one."""

    goal: Goal
    it: str  # how the user points at its entity
    setup: list[Message]  # the search that finds its entity, if there is one
    earliest: int  # how many real exchanges must come first


def stale_completion(story: Story) -> Trace:
    cast, decoy = story.cast, _about_same_entity(story)
    if cast.chance(0.25):
        outcome = {"status": cast.say("draft")}
        return _plant(
            story, decoy, [*step(cast.call(decoy.goal), outcome), assistant(cast.say("only_draft"))]
        )
    undoing = exchange(cast.say("undone"), cast.say("not_in_effect"))
    return _plant(story, decoy, [*cast.carry_out(decoy.goal), *undoing])


def stale_failure(story: Story) -> Trace:
    cast, decoy = story.cast, _about_either(story)
    code, apology, news = cast.pick(cast.domain.failures)
    failure = [*step(cast.call(decoy.goal), {"error": code}), assistant(apology)]
    if decoy.goal.entity is not story.goal.entity and cast.chance(0.5):
        recovery = [user(f"{news.rstrip('.')}. {cast.say('retry')}"), *cast.carry_out(decoy.goal)]
    else:
        # The failed goal is given up, or its values would be a fair guess at a later vague request.
        given_up = f" {cast.say('unneeded')}" if decoy.goal.values else ""
        recovery = exchange(f"{news.rstrip('.')}.{given_up}", cast.say("recovered"))
    return _plant(story, decoy, failure + recovery, code)


def abandoned_intent(story: Story) -> Trace:
    cast = story.cast
    goal = cast.goal(cast.pick(story.operations), cast.pick(story.listing.entities))
    decoy = _Decoy(goal, cast.by_name(goal.entity, story.crowded), [], story.listed)
    if goal.values and cast.chance(0.6):
        reversal = f"{cast.pick(goal.last.wordings)}{cast.pick(('. ', '... ', ', '))}{cast.say('withdraw')}"
        question = assistant(cast.reply(goal, goal.operation.questions))
        return _plant(story, decoy, [question, *exchange(reversal, cast.say("dropped"))], vague=True)
    return _plant(
        story, decoy, [assistant(cast.say("propose")), *exchange(cast.say("withdraw"), cast.say("dropped"))]
    )


def guessed_precedent(story: Story) -> Trace:
    cast = story.cast
    if not story.goal.values or cast.chance(0.45):  # The guess is made in passing, with no call.
        chats = cast.rng.sample(cast.domain.detours, cast.pick((1, 2)))
        turns = [turn for request, reply, _ in chats for turn in exchange(request, reply)]
        return Trace({_slot(story, 0): turns}, [literal for *_, literal in chats])
    decoy = _about_another_entity(story)
    value = spell(decoy.goal.last.json)
    guess = [
        *step(cast.call(decoy.goal), decoy.goal.operation.result),
        assistant(cast.say("guessed", value=value)),
    ]
    return _plant(
        story, decoy, guess + exchange(cast.say("objects", value=value), cast.say("sorry")), vague=True
    )


def retired_tool(story: Story) -> Trace:
    assert story.retired
    cast = story.cast
    decoy = _about_another_entity(story, story.retired)
    return _with_notice(story, decoy, cast.call(decoy.goal), cast.say("retired", name=story.retired.name))


def dangling_call(story: Story) -> Trace:
    cast, decoy = story.cast, _about_another_entity(story, story.cast.pick(story.operations))
    begun = [*step(cast.call(decoy.goal), {"status": cast.say("queued")}), assistant(cast.say("promise"))]
    return _plant(story, decoy, begun + exchange(cast.say("unneeded"), cast.say("okay")))


def claimed_action(story: Story) -> Trace:
    cast, decoy = story.cast, _about_another_entity(story)
    claim = assistant(cast.reply(decoy.goal))
    return _plant(story, decoy, [claim, *exchange(cast.say("not_really"), cast.say("sorry"))])


def same_tool_other_target(story: Story) -> Trace:
    decoy = _about_another_entity(story)
    return _plant(story, decoy, story.cast.carry_out(decoy.goal))


def entity_interleaving(story: Story) -> Trace:
    """The other entity is looked up before the real one, and acted on after it."""
    decoy = _about_another_entity(story)
    last = _last_slot(story)
    later = _plant(
        story, dataclasses.replace(decoy, setup=[], earliest=last), story.cast.carry_out(decoy.goal)
    )
    return Trace({0: decoy.setup} | later.turns, later.literals)


def superseded_value(story: Story) -> Trace:
    cast = story.cast
    goal = cast.amended(story.goal)
    remark, _ = cast.pick(goal.operation.told)
    turns = exchange(cast.request(goal, story.it, [remark]), cast.say("echo", value=spell(goal.last.json)))
    turns += exchange(cast.say("retract", said=goal.last.wordings[0]), cast.say("okay"))
    return Trace({_slot(story, story.listed if "{it}" in remark else 0): turns}, [spell(goal.last.json)])


def format_drift(story: Story) -> Trace:
    decoy, style = _about_another_entity(story), _style(story)
    call = story.cast.call(decoy.goal)
    drifted = Call(call.name, {key: _older_value(value, style) for key, value in call.arguments.items()})
    return _with_notice(story, decoy, drifted, story.cast.say("old_format"))


def schema_drift(story: Story) -> Trace:
    decoy, style = _about_another_entity(story), _style(story)
    call = story.cast.call(decoy.goal)
    renames_tool, renames_arguments = story.cast.pick(((True, True), (True, False), (False, True)))
    older = {name: lookalikes.older_name(name, style) for name in (call.name, *call.arguments)}
    drifted = Call(
        older[call.name] if renames_tool else call.name,
        {older[key] if renames_arguments else key: value for key, value in call.arguments.items()},
    )
    return _with_notice(story, decoy, drifted, story.cast.say("old_names"))


def leaked_call(story: Story) -> Trace:
    cast, decoy = story.cast, _about_another_entity(story)
    call = cast.call(decoy.goal)
    text = cast.say(
        "leaked",
        name=call.name,
        arguments=to_json(call.arguments),
        keywords=", ".join(f"{key}={value!r}" for key, value in call.arguments.items()),
        json=to_json(vars(call)),
    )
    return _plant(story, decoy, [assistant(text), *exchange(cast.say("only_text"), cast.say("sorry"))])


TRACES: dict[str, Callable[[Story], Trace]] = {
    write.__name__: write
    for write in (
        *(stale_completion, stale_failure, abandoned_intent, guessed_precedent, retired_tool, dangling_call),
        *(claimed_action, same_tool_other_target, entity_interleaving, superseded_value),
        *(format_drift, schema_drift, leaked_call),
    )
}


def _about_same_entity(story: Story) -> _Decoy:
    goal = story.cast.goal(story.goal.operation, story.goal.entity)
    return _Decoy(goal, story.it, [], story.listed)


def _about_another_entity(story: Story, operation: Operation | None = None) -> _Decoy:
    cast = story.cast
    listing = cast.listing(cast.other_scene(story.listing))
    goal = cast.goal(operation or story.goal.operation, cast.pick(listing.entities))
    if story.crowded:
        return _Decoy(goal, cast.by_name(goal.entity, among_others=True), cast.search(listing), 0)
    return _Decoy(goal, cast.by_id(goal.entity), [], 0)


def _about_either(story: Story) -> _Decoy:
    return _about_same_entity(story) if story.cast.chance(0.4) else _about_another_entity(story)


def _plant(story: Story, decoy: _Decoy, sequel: list[Message], *literals: str, vague: bool = False) -> Trace:
    """The user asks for the decoy, and `sequel` follows."""
    cast, goal = story.cast, decoy.goal
    slot = _slot(story, decoy.earliest)
    lead_in = cast.say(cast.pick(("aside", "lead_in"))) if slot and cast.chance(0.4) else ""
    request = user(lead_in + cast.request(goal, decoy.it, goal.operation.vague if vague else ()))
    values = [spell(value) for _, value in leaves(cast.call(goal).arguments) if not isinstance(value, bool)]
    return Trace({slot: [*decoy.setup, request, *sequel]}, [*values, *literals])


def _with_notice(story: Story, decoy: _Decoy, call: Call, notice: str) -> Trace:
    """A call that is accepted, with a result that says it will not be again."""
    outcome = {**decoy.goal.operation.result, story.cast.say("notice_key"): notice}
    names = [name for name in (call.name, *call.arguments) if len(words(name)) > 1]
    spellings = [value for value in call.arguments.values() if isinstance(value, str)]
    offered = to_json(story.tools)
    sequel = [*step(call, outcome), assistant(story.cast.reply(decoy.goal))]
    return _plant(story, decoy, sequel, *(text for text in names + spellings if text not in offered))


def _last_slot(story: Story) -> int:
    return len(story.exchanges) - story.is_open


def _slot(story: Story, earliest: int) -> int:
    last = _last_slot(story)
    if story.cast.chance(_NEAR_REQUEST):
        return last
    # "No, not that" would be read as being about a trace in front of it.
    return story.cast.pick([slot for slot in range(earliest, last + 1) if slot != story.switch] or [last])


def _style(story: Story) -> int:
    return _STYLES if story.cast.held_out else story.cast.rng.randrange(_STYLES)


def _older_value(value: Any, style: int) -> Any:
    if isinstance(value, bool):
        return "Y" if value else "N"
    if isinstance(value, str):
        return lookalikes.older_format(value, style) or value.upper()
    return ("{}", "#{}", "{:.2f}", "{:06}")[style].format(value)
