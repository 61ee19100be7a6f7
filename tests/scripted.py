"""Policies that follow a script, and built-in items to run them on."""

import functools
import json

from hlt.bench import corpus
from hlt.bench.items import Gold, Item
from hlt.chat.actions import parse_action
from hlt.chat.messages import Call, assistant, number_calls, result, system, tool, user
from hlt.policy.protocol import Policy, Response


class Scripted(Policy):
    """`script(request)` gives the raw output, or a whole Response. Answers come last request first."""

    def __init__(self, script, fits=lambda request: True):
        self.script, self.fits, self.asked = script, fits, []

    def respond(self, requests, sampling=None):
        for index in reversed(range(len(requests))):
            self.asked.append(requests[index])
            output = self.script(requests[index])
            yield index, output if isinstance(output, Response) else Response(parse_action(output), output)


def written(calls, text=""):
    return text + "".join(f"<tool_call>{json.dumps(vars(call))}</tool_call>" for call in calls)


def gold_script(items):
    outputs = {
        json.dumps([view, item.tools]): written(item.gold.calls, item.gold.text)
        for item in items
        for view in item.views.values()
    }
    return lambda request: outputs[json.dumps([request.messages, request.tools])]


@functools.cache
def builtin_items():
    return list(corpus.items(70))


def small_item(name, call=True, **changes):
    """The request is `name`. Each view opens with its own name, so that a script can tell them apart."""
    planted = [assistant("", [Call("cancel", {"id": "B-2"})]), result("done")]
    views = {
        view: number_calls([system(view), *(planted if view == "polluted" else []), user(name)])
        for view in ("original", "polluted", "oracle")
    }
    fields = {
        "id": name,
        "group": name,
        "split": "test",
        "intervention": "same_tool_other_target" if call else "guessed_precedent",
        "tools": [tool("cancel", "", {"type": "object", "properties": {"id": {"type": "string"}}})],
        "views": views,
        "gold": Gold((Call("cancel", {"id": "A-1"}),)) if call else Gold((), "Which id?", "ask", (("id",),)),
        "planted": ("B-2",),
        "planted_turns": (1, 2),
    }
    return Item(**fields | changes)
