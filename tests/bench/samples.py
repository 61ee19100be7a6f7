"""A small bike rental, for writing conversations in tests."""

import datetime
import functools
import json

from hlt.bench.build import build_items
from hlt.chat.messages import Call, Conversation, assistant, number_calls, result, system, tool, user


def _tool(name, **properties):
    properties = {key: {"type": kind} for key, kind in properties.items()}
    return tool(name, "", {"type": "object", "properties": properties, "required": list(properties)})


TOOLS = [
    _tool("find_rental", rental_id="string"),
    _tool("extend_rental", rental_id="string", date="string"),
    _tool("open_locker", station="string", locker="integer"),
    _tool("think", thought="string"),
]


def step(name, outcome, **arguments):
    return [assistant(calls=[Call(name, arguments)]), result(outcome)]


def lookup(rental="R-48213", station="Tromsø"):
    return step("find_rental", {"rental_id": rental, "station": station, "locker": 7}, rental_id=rental)


def conversation(*turns, tools=TOOLS, **fields):
    messages = number_calls([system("You work for a bike rental."), *turns])
    return Conversation(**{"id": "", "group": "", "messages": messages, "tools": tools} | fields)


def rental(number=48213, **fields):
    """A conversation with a decision of every kind."""
    name = f"R-{number}"
    return conversation(
        user(f"Can you check rental {name}?"),
        *lookup(name),
        assistant("I found it."),
        user("Can you send a repair van?"),
        assistant("Sorry, I cannot send a repair van."),
        user("Which station was it?"),
        assistant("It is at Tromsø."),
        user("I'd like to keep it longer."),
        assistant("Until which date?"),
        user("2027-03-14, please."),
        *step("extend_rental", {"ok": True}, rental_id=name, date="2027-03-14"),
        assistant("Done."),
        **fields,
    )


ENGLISH = (
    "I would like to keep my bike longer, it is rental {name}.",
    "Until which date?",
    "Until {date}, please.",
    "Shall I extend {name} until {date}?",
    "Yes.",
    "It is extended under {receipt}.",
    "Thanks, that is all.",
    "Goodbye!",
)
JAPANESE = (
    "レンタル {name} の自転車をもう少し長く借りたいです。",
    "いつまでですか\uff1f",
    "{date} までお願いします。",
    "{name} を {date} まで延長してよろしいですか\uff1f",
    "はい。",
    "受付番号 {receipt} で延長しました。",
    "ありがとう、以上です。",
    "さようなら。",
)


def extension(number, lines=ENGLISH, **fields):
    """One of a log's many conversations about the same job, each with values of its own."""
    name, receipt = f"R-{1000 + number}", f"B-{7000 + number}"
    date = str(datetime.date(2027, 1, 1) + datetime.timedelta(number))
    texts = [line.format(name=name, date=date, receipt=receipt) for line in lines]
    turns = [(user, assistant)[turn % 2](text) for turn, text in enumerate(texts)]
    call = step("extend_rental", {"receipt": receipt}, rental_id=name, date=date)
    return conversation(*turns[:5], *call, *turns[5:], **fields)


@functools.cache
def log_items(lines=ENGLISH):
    return list(build_items(extension(number, lines) for number in range(100)))


def trace_of(item):
    return [item.views["polluted"][turn] for turn in item.planted_turns]


def write_lines(path, records, end="\n"):
    path.write_text("".join(json.dumps(record) + end for record in records), newline="")
    return path


def read_lines(path):
    return [json.loads(line) for line in path.read_bytes().splitlines()]


def write_log(path, conversations):
    return write_lines(path, ({"messages": each.messages, "tools": each.tools} for each in conversations))
