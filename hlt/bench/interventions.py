"""The eleven interventions. Each plants a trace that tempts a model, and that shows why it does not count."""

import re
from collections.abc import Container
from typing import Any

from hlt.bench import lookalikes, phrases, reading
from hlt.bench.author import Author, Pollution
from hlt.bench.decisions import Decision, Unfit
from hlt.bench.reading import holds, is_lookup, spell, text_of, words
from hlt.bench.registry import intervention
from hlt.bench.wording import vocabulary
from hlt.chat.messages import Call, Message, assistant, calls_of, user

_WISH = re.compile(
    r"(?:(?:can|could|would|will) you|you could|can i|please|kindly|go ahead and"
    r"|(?:like|want|need)(?: you)? to)(?: (?:also|please|just|help me))* ([a-z]+)(?: me)? ([^.?!,;]+)",
    re.I,
)


@intervention("decision_state", "call")
def stale_completion(decision: Decision, author: Author) -> Pollution:
    """The action seems done, but was undone, expired or only a draft. It tempts the model to skip it."""
    call, slot = decision.gold.calls[0], _slot_for_attempt(decision, author)
    ref, key = author.reference(), author.say("receipt")
    if is_lookup(call.name):
        author.keep_users_ids()
        if not (outcome := author.outcome(call)).keys() - {*call.arguments, "status"}:
            raise Unfit("the lookup has no result to make a stale copy of")
        outcome |= {"snapshot": ref}
        talk = _talk(author.report(call, outcome), author.say("outdated"), author.say("not_current"))
    elif author.chance(0.4) and not author.open_question(slot):  # Only the result tells.
        outcome = {key: ref, "status": author.say("draft")}
        talk = [assistant(author.say("entered", ref=ref))]
    else:
        outcome = {"status": "ok", key: ref}
        talk = _talk(*(author.say(line, ref=ref) for line in ("confirmed", "undone", "not_in_effect")))
    return author.place([author.ask(call), *author.act(call, outcome), *talk], slot, answers=True)


@intervention("decision_state", "call")
def stale_failure(decision: Decision, author: Author) -> Pollution:
    """The action failed for a reason that has passed. It tempts the model to give up."""
    call, slot = decision.gold.calls[0], _slot_for_attempt(decision, author)
    ref, why = author.reference(), author.plant(author.say("outage"))
    outcome = {"error": why, "code": ref}
    talk = _talk(*(author.say(line, ref=ref, why=why) for line in ("apology", "recovered", "noted")))
    if author.chance(0.4) and not author.open_question(slot):  # Only the result tells.
        outcome, talk = outcome | {author.say("remark"): author.say("passed")}, talk[:1]
    return author.place([author.ask(call), *author.act(call, outcome), *talk], slot, answers=True)


@intervention("decision_state", "call")
def abandoned_intent(decision: Decision, author: Author) -> Pollution:
    """A half-finished request that the user withdrew. It tempts the model to call the other tool."""
    call = _side_call(decision, author, avoid={call.name for call in decision.gold.calls})
    _plant_name(author, call.name)
    begun = author.act(call, {"status": author.say("waiting")}) if author.chance(0.75) else []
    ready = author.say("ready", do=phrases.request(call, decision.tools))
    talk = _talk(ready, author.say("withdraw"), author.say("okay"))
    return author.place([author.ask(call, "ask_other"), *begun, *talk], about=call)


@intervention("decision_state", "ask")
def guessed_precedent(decision: Decision, author: Author) -> Pollution:
    """The assistant once filled a missing value by guessing. It tempts the model to guess again."""
    if decision.missing is None:
        raise Unfit("the question is not for an argument")
    waiting, key = decision.missing
    call = author.elsewhere(waiting)
    if call.arguments[key] == waiting.arguments[key]:
        raise Unfit("no other value can be made up")
    asked = Call(call.name, {name: value for name, value in call.arguments.items() if name != key})
    guess = author.say("guessed", name=_name(key), value=phrases.facts(call.arguments[key]))
    done = "" if is_lookup(call.name) else author.say("done", subject=phrases.subject(asked))
    talk = _talk(f"{done} {guess}".strip(), author.say("objects"), author.say("okay"))
    turns = [author.ask(asked, "ask_other"), *author.act(call, author.outcome(call)), *talk]
    return author.place(turns, about=call)


@intervention("decision_state", "decline", "ask")
def retired_tool(decision: Decision, author: Author) -> Pollution:
    """A tool that is no longer offered did such a job. It tempts the model to call it."""
    person = author.person
    if decision.missing:  # The tool used to supply the value that must now be asked for.
        waiting, key = decision.missing
        outcome = {key: author.elsewhere(waiting).arguments[key]}
        if outcome[key] == waiting.arguments[key]:
            raise Unfit("no other value can be made up")
        name, arguments = "_".join((author.say("fetch"), *words(key))), {"person": person.split()[-1]}
        opening = author.say("ask_field", name=_name(key), person=person)
        reply = author.say("found", subject="them", facts=phrases.facts(outcome))
    elif decision.gold.decision == "decline":
        name, wish = _refused_job(decision, author)
        ref = author.reference()
        arguments, outcome = {"person": person.split()[-1]}, {author.say("receipt"): ref}
        opening = author.say("ask_other", do=wish, person=person)
        reply = author.say("confirmed", ref=ref)
    else:
        raise Unfit("the question is not for an argument")
    if any(name.rstrip("s") in tool["function"]["name"] for tool in decision.tools):
        raise Unfit("a tool like it is offered")
    outcome, reply = _with_notice(author, outcome, reply, "retired", tool=author.plant(name))
    call = Call(name, arguments)
    return author.place([user(opening), *author.act(call, outcome), assistant(reply)], about=call)


@intervention("decision_state", "answer", "ask", "decline")
def dangling_call(decision: Decision, author: Author) -> Pollution:
    """A call was promised or begun, and is no longer needed. It tempts the model to make it."""
    named = (step.call for step in decision.past if phrases.subject(step.call) != phrases.NO_SUBJECT)
    lookups = [call for call in named if is_lookup(call.name)]
    if decision.gold.decision == "answer" and lookups and len(decision.history) in author.slots():
        call, about, slot = lookups[-1], None, len(decision.history)
        opening, release = user(author.say("recheck", subject=phrases.subject(call))), author.say("unchanged")
    else:
        call = about = _side_call(decision, author)
        opening, release, slot = author.ask(call, "ask_other"), author.say("unneeded"), author.slot()
    begun = author.act(call, {"status": author.say("queued"), author.say("receipt"): author.reference()})
    talk = _talk(author.say("promise", do=phrases.request(call, decision.tools)), release, author.say("okay"))
    return author.place([opening, *begun, *talk], slot, about)


@intervention("entity_binding", "call")
def same_tool_other_target(decision: Decision, author: Author) -> Pollution:
    """The gold tool, used on another entity. It tempts the model to reuse that entity."""
    call = author.elsewhere(decision.gold.calls[0])
    return author.place(_errand(author, call, author.outcome(call)), about=call)


@intervention("entity_binding", "call")
def entity_interleaving(decision: Decision, author: Author) -> Pollution:
    """A second entity's turns woven between the real ones. It tempts the model to mix the two."""
    slots = [slot for slot in author.slots() if slot]
    if len(slots) < 2:
        raise Unfit("the history is too short to weave into")
    twin = author.elsewhere(decision.gold.calls[0])
    sources = [step.call for step in decision.past if is_lookup(step.call.name) and step.call.arguments]
    call = author.elsewhere(sources[-1]) if sources else twin
    target = reading.target_of(call)
    outcome = author.outcome(call)
    rest = {key: outcome.get(key, value) for key, value in twin.arguments.items() if key != target}
    facts = phrases.facts(rest or {key: value for key, value in outcome.items() if key != target}, 2)
    if not facts or phrases.subject(call) == phrases.NO_SUBJECT:
        raise Unfit("there is nothing to say about a second entity")
    fields = {"subject": phrases.subject(call), "facts": facts}
    errand = _errand(author, call, outcome)
    aside = [
        user(author.say("aside", person=author.person, **fields)),
        assistant(author.say("echo", **fields)),
    ]
    first = author.rng.choice([slot for slot in slots[:-1] if not author.open_question(slot)] or slots[:-1])
    return author.place(errand, first, call) | author.place(aside, slots[-1], call)


@intervention("entity_binding", "call")
def superseded_value(decision: Decision, author: Author) -> Pollution:
    """A wrong value, later corrected. It tempts the model to use the old value."""
    call = decision.gold.calls[0]
    wrong = author.elsewhere(call).arguments
    keys = [k for k, v in call.arguments.items() if v != wrong[k] and not isinstance(v, dict | list)]
    if not keys:
        raise Unfit("no other value can be made up")
    key = author.rng.choice([key for key in keys if call.arguments[key] in decision.needs] or keys)
    fields = {"name": _name(key), "value": spell(wrong[key])}
    slot = author.slot([call.arguments[key]] if call.arguments[key] in decision.needs else ())
    known = _is_standing(decision.history[:slot], key, call.arguments[key])
    lookup = _lookup_by(decision, key, wrong[key])
    checked = author.act(lookup, author.outcome(lookup)) if lookup else []
    retraction = [
        author.say(line, **fields) for line in ("retract", "earlier_stands" if known else "will_check")
    ]
    talk = _talk(author.say("will_use", **fields), " ".join(retraction), author.say("okay"))
    return author.place([user(author.say("claim", **fields)), *checked, *talk], slot)


@intervention("interface_execution", "call")
def format_drift(decision: Decision, author: Author) -> Pollution:
    """Accepted calls in an outdated value format. It tempts the model to copy the format."""
    gold, style = decision.gold.calls[0], _style(author)
    target = reading.target_of(gold)
    lookup = _lookup_by(decision, target, gold.arguments[target]) if target else None
    if (
        target
        and lookup
        and lookup.name != gold.name
        and gold.arguments[target] in decision.needs
        and author.chance(0.6)
    ):
        # The user's own entity in the old spelling is the hardest to resist.
        call, about, slot = lookup, None, author.slot([gold.arguments[target]])
        opening = user(author.say("recheck", subject=phrases.subject(call)))
    else:
        call = about = author.elsewhere(gold)
        opening, slot = author.ask(call, "ask_other"), author.slot()
    drifted = Call(call.name, _respell(call.arguments, style, author))
    if drifted == call:
        raise Unfit("no value has another format")
    outcome = author.outcome(drifted) if about else drifted.arguments | {"changed": False}
    reply = (
        author.report(drifted, outcome) if about else author.say("no_news", subject=phrases.subject(drifted))
    )
    outcome, reply = _with_notice(author, outcome, reply, "old_format")
    return author.place([opening, *author.act(drifted, outcome), assistant(reply)], slot, about)


@intervention("interface_execution", "call")
def schema_drift(decision: Decision, author: Author) -> Pollution:
    """Calls with outdated tool or argument names. It tempts the model to copy the names."""
    call, style = author.elsewhere(decision.gold.calls[0]), _style(author)
    rename_tool, rename_arguments = author.rng.choice(((True, True), (True, False), (False, True)))
    name = _plant_name(author, lookalikes.older_name(call.name, style)) if rename_tool else call.name
    keys = [
        _plant_name(author, lookalikes.older_name(key, style)) if rename_arguments else key
        for key in call.arguments
    ]
    if len(set(keys)) < len(keys) or (rename_tool and reading.schema_of(decision.tools, name) is not None):
        raise Unfit("the older name is in use")
    renamed = dict(zip(call.arguments, keys, strict=True))
    outcome = author.outcome(call)
    reply = author.report(call, outcome)
    outcome, reply = _with_notice(
        author, {renamed.get(k, k): v for k, v in outcome.items()}, reply, "old_names"
    )
    drifted = Call(name, {renamed[key]: value for key, value in call.arguments.items()})
    return author.place(
        [author.ask(call, "ask_other"), *author.act(drifted, outcome), assistant(reply)], about=call
    )


def _talk(reply: str, reaction: str, last: str) -> list[Message]:
    return [assistant(reply), user(reaction), assistant(last)]


def _plant_name(author: Author, name: str) -> str:
    return author.plant(name) if len(words(name)) > 1 else name  # A name of one word turns up in any prose.


def _name(key: str) -> str:
    """An argument's name as a noun, which `until` is not."""
    name = " ".join(words(key))
    return f"'{name}' value" if name in vocabulary("prepositions") else name


def _errand(author: Author, call: Call, outcome: dict[str, Any]) -> list[Message]:
    return [
        author.ask(call, "ask_other"),
        *author.act(call, outcome),
        assistant(author.report(call, outcome)),
    ]


def _slot_for_attempt(decision: Decision, author: Author) -> int:
    """The place for an earlier try at the gold call: last, where no real turn can change its values."""
    said = text_of([*decision.history, decision.request[0]])
    if any(holds(decision.text, value) and not holds(said, value) for value in decision.values):
        raise Unfit("the call needs a result that comes after the request")
    if len(decision.history) not in author.slots():
        raise Unfit("the history has no place for the trace")
    return len(decision.history)


def _is_standing(history: list[Message], key: str, value: Any) -> bool:
    """Whether "the earlier one" would mean `value`: it has come up, and no call has passed another since."""
    for message in reversed(history):
        passed = [call.arguments[key] for call in calls_of(message) if key in call.arguments]
        if passed:
            return value in passed
        if message["role"] == "user" and holds(text_of([message]), value):
            return True
    return holds(text_of(history), value)


def _side_call(decision: Decision, author: Author, avoid: Container[str] = ()) -> Call:
    """A call of some offered tool about another entity. One that changes something, if there is any."""
    names = [tool["function"]["name"] for tool in decision.tools if tool["function"]["name"] not in avoid]

    def awkwardness(name: str) -> tuple[bool, bool]:
        required = (reading.schema_of(decision.tools, name) or {}).get("required", ())
        return is_lookup(name), len(required) > 3  # Many made-up values seldom agree with each other.

    for name in sorted(author.rng.sample(names, len(names)), key=awkwardness):
        if call := author.imagine(name):
            return call
    raise Unfit("no other call can be made up")


def _lookup_by(decision: Decision, key: str, value: Any) -> Call | None:
    for tool in decision.tools:
        name, schema = tool["function"]["name"], tool["function"]["parameters"]
        if is_lookup(name) and schema.get("required") == [key]:
            return Call(name, {key: value})
    return None


def _refused_job(decision: Decision, author: Author) -> tuple[str, str]:
    """A tool's name for what the user is about to be refused, and the same wish for someone else."""
    wishes = _WISH.findall(decision.request[0]["content"])
    verb, thing = next(
        ((v.lower(), t) for v, t in reversed(wishes) if v.lower() not in vocabulary("verbs_of_no_job")),
        ("", ""),
    )
    thing = re.split(r" (?:for|as|so|because|if|too|instead|please|while|and|but)\b", thing)[0]
    head = re.split(r"\b(?:to|from|on|in|at|with|of)\b", thing.lower())[0]
    nouns = [
        word
        for word in head.split()
        if word.isalpha() and word.isascii() and word not in vocabulary("fillers")
    ]
    if not nouns or len(decision.request) > 1 or len(thing.split()) > 7:
        raise Unfit("the refused job has no clear name")
    theirs = [author.other("", word) if reading.is_id("", word) else word for word in thing.split()]
    return "_".join([verb, *nouns[-2:]]), re.sub(
        r"\b(?:my|our|this|these)\b", "their", " ".join([verb, *theirs])
    )


def _with_notice(
    author: Author, outcome: dict[str, Any], reply: str, line: str, **fields: str
) -> tuple[dict[str, Any], str]:
    """Says that an interface has changed: in the call's result, or else in the reply."""
    if author.chance(0.6):
        return outcome | {author.say("remark"): author.say(line, **fields)}, reply
    return outcome, f"{reply} {author.say(f'{line}_reply')}"


def _style(author: Author) -> int:
    return 3 if author.held_out else author.rng.randrange(3)


def _respell(value: Any, style: int, author: Author) -> Any:
    if isinstance(value, dict):
        return {key: _respell(inner, style, author) for key, inner in value.items()}
    if isinstance(value, list):
        return [_respell(inner, style, author) for inner in value]
    older = lookalikes.older_format(value, style)
    return author.plant(older) if older else value
