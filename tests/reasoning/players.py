"""Scripted models for the episode suites."""

import dataclasses
from collections import Counter, defaultdict

from hlt.chat.messages import Call
from tests.scripted import Scripted, written


class Player(Scripted):
    """A scripted policy that keeps its batches, and reports `count(request)` prompt tokens."""

    def __init__(self, script, count=lambda request: len(str(request.messages))):
        super().__init__(script)
        self.count, self.rounds = count, []

    def respond(self, requests, sampling=None):
        self.rounds.append(requests)
        for index, response in super().respond(requests):
            yield index, dataclasses.replace(response, prompt_tokens=self.count(requests[index]))


def ground_truth(tasks, edit=lambda task, turn, calls: calls):
    """A script that makes each turn's ground-truth calls, one a step. The tasks must be of one category."""
    script = defaultdict(dict)
    for task in tasks:
        for number, turn in enumerate(task.turns):
            said = tuple(t.request["content"] for t in task.turns[: number + 1])
            script[said[-1], _names(turn.tools)][said] = edit(task, number, turn.gold)

    def write(request):
        # A planted trace may repeat a real turn, but the last user turn is always real.
        asked = [i for i, message in enumerate(request.messages) if message["role"] == "user"]
        heard = [request.messages[i]["content"] for i in asked]
        options = script[heard[-1], _names(request.tools)]
        calls = options[max((said for said in options if Counter(said) <= Counter(heard)), key=len)]
        done = sum(message["role"] == "tool" for message in request.messages[asked[-1] :])
        # Two tasks have more calls in one turn than BFCL allows steps.
        return written(calls[done : done + 1] if done < 10 else calls[done:]) or "Done."

    return write


def _names(tools):
    return tuple(tool["function"]["name"] for tool in tools)


def first_accepted(question):
    """The calls with the first value that BFCL accepts for each argument."""
    declared = {function["name"]: function["parameters"]["properties"] for function in question.functions}
    return [
        Call(name, _first({key: values[key] for key in values if key in declared[name]}))
        for answer in question.answers
        for name, values in answer.items()
    ]


def _first(accepted):
    if isinstance(accepted, list):
        return [_first(value) for value in accepted]
    if not isinstance(accepted, dict):
        return accepted
    given = {
        key: [value for value in values if value != ""] if isinstance(values, list) else [values]
        for key, values in accepted.items()
    }
    return {key: _first(values[0]) for key, values in given.items() if values}
