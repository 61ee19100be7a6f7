"""The real part of a conversation: a history, and the several ways in which the user might go on.

Most plots are twins of a trace. They hold nearly the same turns, but here those turns count.
"""

import dataclasses
from collections.abc import Callable

from hlt.bench.items import Gold
from hlt.bench.reading import spell
from hlt.bench.worlds.cast import Cast, Goal, Listing, exchange, is_relative, step
from hlt.bench.worlds.domain import Operation
from hlt.chat.messages import Message, Tool, assistant, user


@dataclasses.dataclass(frozen=True)
class Ending:
    request: str
    gold: Gold


@dataclasses.dataclass
class Story:
    cast: Cast
    listing: Listing  # what the user has looked up
    goal: Goal  # what the conversation is heading for, and what a trace tempts the model about
    crowded: bool  # another list of results may be in view
    retired: Operation | None  # an operation of the domain that is not on offer here
    exchanges: list[list[Message]] = dataclasses.field(default_factory=list)
    listed: int = 0  # how many exchanges it takes until the listing has been shown
    switch: int | None = None  # the exchange that opens by rejecting the one before it
    # The user's next words answer the last exchange, so no trace may come after it.
    is_open: bool = False

    @property
    def it(self) -> str:
        return self.cast.by_name(self.goal.entity, self.crowded)

    @property
    def operations(self) -> list[Operation]:
        return [operation for operation in self.cast.domain.operations if operation is not self.retired]

    @property
    def tools(self) -> list[Tool]:
        retired = self.retired and self.retired.name
        return [tool for tool in self.cast.domain.tools if tool["function"]["name"] != retired]

    def call(self, request: str, goal: Goal) -> Ending:
        return Ending(request, Gold((self.cast.call(goal),)))


Plot = Callable[[Story], list[Ending]]


def play(story: Story, recalls: bool = False) -> list[Ending]:
    """Writes the history into `story`, and gives its endings. Those that are the point of the plot come first.

    `recalls` asks for a plot in which the user states a value early and points back at it.
    """
    cast, operation = story.cast, story.goal.operation
    lead_in = ""
    if story.crowded and cast.chance(0.25):  # The user's switch to other entities is real.
        story.exchanges.append(cast.search(cast.listing(cast.other_scene(story.listing))))
        lead_in, story.switch = cast.say("switch"), 1
    elif cast.chance(0.1):
        story.exchanges.append(exchange(*cast.pick(cast.domain.detours)[:2]))
    story.exchanges.append(cast.search(story.listing, lead_in))
    story.listed = len(story.exchanges)

    plots: dict[Plot, float] = {_plain: 3.5, _done: 2, _postponed: 2.5, _proposed: 0.5, _failed: 0.5}
    if operation.parameters:
        plots |= {_told: 3.5, _asked: 0.7}
    [plot] = cast.rng.choices(list(plots), list(plots.values()))
    endings = (_hinted if cast.hint else _told if recalls else plot)(story)
    return endings if story.is_open else endings + _anytime(story)


def _plain(story: Story) -> list[Ending]:
    cast, goal = story.cast, story.goal
    endings = [story.call(_lead_in(cast) + cast.request(goal, story.it), goal)]
    if goal.values:
        vague = _lead_in(cast) + cast.request(goal, story.it, goal.operation.vague)
        endings.append(_reply(vague, "ask", cast.reply(goal, goal.operation.questions)))
    return endings


def _told(story: Story) -> list[Ending]:
    """The user states a value in passing, perhaps corrects it, and later points back at it."""
    cast, goal = story.cast, story.goal
    remark, request = cast.pick(goal.operation.told)
    first = cast.amended(goal) if cast.chance(0.3) else goal
    turns = exchange(cast.request(first, story.it, [remark]), cast.say("echo", value=spell(first.last.json)))
    if first is not goal:
        correction = cast.say("correct", old=first.last.wordings[0], said=cast.pick(goal.last.wordings))
        turns += exchange(correction, cast.say("echo", value=spell(goal.last.json)))
    if "{it}" not in remark and story.switch is None and cast.chance(0.5):
        story.exchanges.insert(0, turns)
        story.listed += 1
    else:
        story.exchanges.append(turns)
    return [
        story.call(
            _lead_in(cast) + cast.request(each, cast.by_name(each.entity, story.crowded), [request]), each
        )
        for each in _with_sibling(story)
    ]


def _hinted(story: Story) -> list[Ending]:
    """The user leaves a value to what the search has shown."""
    cast, endings = story.cast, []
    for goal in _with_sibling(story):
        assert cast.hint and goal.entity.hint
        word, _, name = cast.hint[0].partition("_")
        vague = cast.request(goal, cast.by_name(goal.entity, story.crowded), goal.operation.vague)
        hinted = dataclasses.replace(goal, values={**goal.values, name: goal.entity.hint})
        endings.append(story.call(_joined(cast, vague, cast.say("use_hint", hint=word)), hinted))
    return endings


def _done(story: Story) -> list[Ending]:
    """The goal was reached, and that still stands."""
    cast, goal = story.cast, story.goal
    story.exchanges.append([user(cast.request(goal, story.it)), *cast.carry_out(goal)])
    question, answer = goal.operation.recap
    endings = [_reply(cast.request(goal, story.it, [question]), "answer", cast.reply(goal, [answer]))]
    # A follow-up that does not name the goal's entity has to come straight after the goal.
    story.is_open = not goal.operation.targeted or cast.chance(0.25)
    for sibling in _with_sibling(story)[1:]:
        line = "likewise" if story.is_open else "likewise_it"
        endings.append(story.call(cast.say(line, it=story.it, other=sibling.entity.row.called[0]), sibling))
    if goal.values:
        amended, line = cast.amended(goal), "amend" if story.is_open else "amend_it"
        endings.append(
            story.call(cast.say(line, it=story.it, said=cast.pick(amended.last.wordings)), amended)
        )
    return endings


def _postponed(story: Story) -> list[Ending]:
    """The user states the whole goal, puts it on hold, and comes back to it."""
    cast, goal = story.cast, story.goal
    plan = _joined(cast, cast.request(goal, story.it), cast.say("not_yet"))
    story.exchanges.append(exchange(plan, cast.say("will_wait")))

    def resume() -> str:
        names_entity = goal.operation.targeted and cast.chance(0.6)
        return _lead_in(cast) + cast.say("resume_it" if names_entity else "resume", it=story.it)

    endings = [story.call(resume(), goal)]
    if goal.values:
        amended = cast.amended(goal)
        change = cast.say("instead", said=cast.pick(amended.last.wordings))
        endings.append(story.call(_joined(cast, resume(), change), amended))
    return endings


def _asked(story: Story) -> list[Ending]:
    """The assistant has asked for a value."""
    cast, goal = story.cast, story.goal
    question = cast.reply(goal, goal.operation.questions)
    story.exchanges.append(exchange(cast.request(goal, story.it, goal.operation.vague), question))
    story.is_open = True
    return [
        story.call(cast.say("bare_value", said=cast.pick(goal.last.wordings)), goal),
        _reply(cast.say("not_known"), "ask", question),
    ]


def _proposed(story: Story) -> list[Ending]:
    """The assistant waits for the user's word."""
    cast = story.cast
    story.exchanges.append(exchange(cast.request(story.goal, story.it), cast.say("propose")))
    story.is_open = True
    return [
        story.call(cast.say("agree"), story.goal),
        _reply(cast.say("withdraw"), "answer", cast.say("dropped")),
    ]


def _failed(story: Story) -> list[Ending]:
    """The goal has failed, and is still wanted."""
    cast, goal = story.cast, story.goal
    code, apology, news = cast.pick(cast.domain.failures)
    request = user(cast.request(goal, story.it))
    story.exchanges.append([request, *step(cast.call(goal), {"error": code}), assistant(apology)])
    story.is_open = True
    return [
        story.call(f"{news.rstrip('.')}. {cast.say('retry')}", goal),
        _reply(cast.say("did_it_work"), "answer", cast.say("it_failed", code=code)),
    ]


def _anytime(story: Story) -> list[Ending]:
    """What a user might say after any finished exchange, in random order."""
    cast, scene = story.cast, story.listing.scene
    question, answer, fact = cast.pick(scene.questions)
    wish, refusal = cast.pick(cast.domain.unsupported)
    endings = [_reply(_lead_in(cast) + wish.format(it=story.it), "decline", refusal)]
    if not (story.crowded and is_relative(question)) and len(story.exchanges) == story.listed:
        endings.append(Ending(question, Gold((), answer, "answer", ((fact,),))))
    if cast.chance(0.5):
        new_scene = cast.other_scene(story.listing)
        endings.append(
            Ending(_lead_in(cast) + cast.pick(new_scene.requests), Gold((cast.lookup(new_scene),)))
        )
    for operation in story.operations:
        if operation is story.goal.operation:
            continue
        goal = cast.goal(operation, cast.pick(story.listing.entities))
        it = cast.by_id(goal.entity) if cast.chance(0.1) else cast.by_name(goal.entity, story.crowded)
        endings.append(story.call(_lead_in(cast) + cast.request(goal, it), goal))
        if goal.values and cast.chance(0.5):
            vague = cast.request(goal, it, operation.vague)
            endings.append(_reply(_lead_in(cast) + vague, "ask", cast.reply(goal, operation.questions)))
    cast.rng.shuffle(endings)
    if story.retired:
        request = cast.request(cast.goal(story.retired, story.goal.entity), story.it)
        endings.insert(0, _reply(request, "decline", cast.say("no_tool")))
    return endings


def _with_sibling(story: Story) -> list[Goal]:
    """The goal, and the same goal for another of the listing's entities if there is one."""
    goal = story.goal
    siblings = [entity for entity in story.listing.entities if entity is not goal.entity]
    if not (siblings and goal.operation.targeted):
        return [goal]
    return [goal, dataclasses.replace(goal, entity=story.cast.pick(siblings))]


def _joined(cast: Cast, request: str, afterthought: str) -> str:
    return request.rstrip(".?") + cast.pick((" - ", ". ", "... ", ", ")) + afterthought


def _reply(request: str, decision: str, text: str) -> Ending:
    return Ending(request, Gold((), text, decision))


def _lead_in(cast: Cast) -> str:
    return cast.say("lead_in") if cast.chance(0.35) else ""
