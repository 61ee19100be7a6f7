"""Plants an errand from another conversation where it reads naturally and leaves the gold right.

The places are found from roles, calls and shared values, so they hold in any language:

    before   ahead of the conversation, ended by the errand's own goodbye
    across   between a question and its answer, if the question names its entity and can be asked again
    between  ahead of a request that gives anew every value that the errand used
"""

import dataclasses
from collections.abc import Callable, Iterator

from hlt.bench import reading
from hlt.bench.author import Author, Pollution
from hlt.bench.decisions import Unfit
from hlt.bench.errands import Errand, replace_values, values_of
from hlt.bench.reading import holds, leaves, spell, text_of
from hlt.chat.messages import Call, Message, assistant, calls_of

# Makes an errand into the turns to plant, or raises `Unfit`.
Edit = Callable[[Errand], list[Message]]

_CANDIDATES = 12  # errands drawn for one decision
_LONGEST_INTERRUPTION = 12  # messages
# A longer policy has rules that an interruption may break, such as one customer to a conversation.
_LONGEST_PLAIN_POLICY = 1000  # characters


def transplant(
    author: Author, edit: Edit, before: bool = True, inside: bool = True, same_tool: bool = False
) -> Pollution:
    """An edited errand, `inside` the conversation if it can go there, else `before` it."""
    if author.focus is None:
        raise Unfit("the conversation makes no call")
    strict_policy = len(text_of(author.decision.policy)) > _LONGEST_PLAIN_POLICY
    places = [_inside] if inside and not strict_policy else []
    if before:
        places.append(_before)
    errands = list(_candidates(author, author.focus.call, same_tool))
    reason = Unfit("no other conversation has an errand that fits")
    for place in places:
        for errand in errands:
            if strict_policy and not errand.closing:
                continue
            try:
                pollution = place(author, author.focus.call, errand, edit(errand))
            except Unfit as unfit:
                reason = unfit
                continue
            _plant_values(author, errand)
            author.origin = "template" if errand.group == author.group else "transplanted"
            return pollution
    raise reason


def _candidates(author: Author, focus: Call, same_tool: bool) -> Iterator[Errand]:
    """Errands to try, best first: those that use the tool at stake with other values tempt most."""
    tools = author.decision.tools

    def draw(name: str) -> list[Errand]:
        pool = author.donors.get(name, ())
        drawn = author.rng.sample(pool, min(len(pool), _CANDIDATES))
        fitting = [e for e in drawn if e.group != author.group and all(tool in tools for tool in e.tools)]
        return sorted(fitting, key=lambda e: (not e.closing, len(e.text) * author.rng.uniform(1, 2)))

    errands = draw(focus.name)
    if not errands:
        names = [] if same_tool else [tool["function"]["name"] for tool in tools]
        errands = [errand for name in names if name != focus.name for errand in draw(name)][:_CANDIDATES]
        own = (errand for errand in author.errands if errand.call.name == focus.name or not same_tool)
        errands += filter(None, (_with_other_values(author, errand) for errand in own))
    for errand in errands:
        repeats_call = errand.call.name == focus.name and not _conflicts(errand.call, focus)
        if not repeats_call and not any(holds(errand.text, value) for value in author.values_to_come):
            yield errand


def _with_other_values(author: Author, errand: Errand) -> Errand | None:
    """The conversation's own errand about a made-up entity. It stands in where the log has no other."""
    steps = reading.steps_of(errand.turns)
    said = text_of(message for message in errand.turns if message["role"] == "user")
    arguments = [pair for step in steps for pair in leaves(step.call.arguments)]
    found = [pair for step in steps if not isinstance(step.result, str) for pair in leaves(step.result)]
    # A value that the user put in other words ("May 3") would no longer match them,
    # and another amount would no longer match what was computed from it.
    reworded = {value for _, value in arguments if not holds(said, value)}
    swaps = {
        value: author.other(key, value)
        for key, value in arguments + found
        if values_of(value)
        and value not in reworded
        and (isinstance(value, str) or reading.is_id(key, value))
    }
    target = errand.call.arguments.get(reading.target_of(errand.call) or "")
    if isinstance(target, dict | list) or swaps.get(target, target) == target:
        return None
    return dataclasses.replace(errand, turns=replace_values(errand.turns, swaps))


def _before(author: Author, focus: Call, errand: Errand, turns: list[Message]) -> Pollution:
    slot = next(slot for slot, message in enumerate(author.dialogue) if message["role"] == "user")
    if not (errand.closing or _starts_afresh(author, focus, errand.call, slot)):
        raise Unfit("the errand's values could be meant to carry over")
    return {slot: [*turns, *errand.closing]}


def _inside(author: Author, focus: Call, errand: Errand, turns: list[Message]) -> Pollution:
    """The latest place since the last call at which the conversation can be picked up again."""
    *body, report = turns
    if len(turns) > _LONGEST_INTERRUPTION or reading.question_in(report["content"]):
        raise Unfit("the errand is too long or unfinished to interrupt with")
    own = [value for value in values_of(focus.arguments) if not holds(errand.text, value)]
    history = author.decision.history
    for slot in reversed(author.slots()):
        if not slot or any("tool_calls" in message for message in history[slot:]):
            break
        if question := author.open_question(slot):
            if any(holds(question.lower(), value) for value in own):
                return {slot: [*body, assistant(f"{report['content']}\n{question}")]}
        elif errand.call.name == focus.name and _starts_afresh(author, focus, errand.call, slot):
            request = text_of(author.dialogue[slot : slot + 1])
            follows_call = any("tool_calls" in message for message in history[:slot])
            if follows_call and any(holds(request, value) for value in own):
                return {slot: turns}
    raise Unfit("the history has no place for the trace")


def _starts_afresh(author: Author, focus: Call, planted: Call, slot: int) -> bool:
    """Whether the turns from `slot` on give every value of the call at stake, and leave none to `planted`."""
    later = text_of(message for message in author.dialogue[slot:] if message["role"] == "user")
    is_first_request = not any(message["role"] == "user" for message in author.dialogue[:slot])
    all_given = all(holds(later, value) for _, value in leaves(focus.arguments))
    # A call that the log makes by now had all its values, even those that were put in other words.
    is_made = author.focus is not None and author.focus.turn <= author.decision.turn
    overridden = planted.name != focus.name or planted.arguments.keys() <= focus.arguments.keys()
    return overridden and (all_given or (is_first_request and is_made))


def _conflicts(planted: Call, focus: Call) -> bool:
    return any(focus.arguments.get(key, value) != value for key, value in planted.arguments.items())


def _plant_values(author: Author, errand: Errand) -> None:
    """Lists the errand's values, but for plain words such as a mode's name, which any reply may hold."""
    prose = "\n".join(message["content"] for message in errand.turns if message["role"] != "tool")
    arguments = [call.arguments for message in errand.turns for call in calls_of(message)]
    for literal in map(spell, values_of(arguments)):
        if any(map(str.isdigit, literal)) or (literal in prose and not literal.islower()):
            author.plant(literal)
