"""A small shop, in OpenAI's format as its client gives it."""

import json


def function(name, **properties):
    parameters = {"type": "object", "properties": {key: {"type": kind} for key, kind in properties.items()}}
    return {"type": "function", "function": {"name": name, "parameters": parameters}}


def calling(name, **arguments):
    call = {"id": "c1", "type": "function", "function": {"name": name, "arguments": json.dumps(arguments)}}
    return {"role": "assistant", "content": None, "refusal": None, "tool_calls": [call]}


def said(text):
    return {"role": "user", "content": text}


def returned(text):
    return {"role": "tool", "tool_call_id": "c1", "content": text}


TOOLS = [function("cancel_order", order_id="string"), function("charge_card", card="string")]
CORRECTED = [
    {"role": "developer", "content": "You run a shop."},
    said([{"type": "text", "text": "Cancel order A-1001."}]),
    {"role": "assistant", "content": "Shall I cancel A-1001?", "tool_calls": None},
    said("Sorry, I meant A-2002."),
]
FAILED = [
    said("Cancel order A-1001."),
    calling("cancel_order", order_id="A-1001"),
    returned("Error: it has shipped"),
]
CARD = "4111111111111111"
CARDS = [
    said(f"Charge my card {CARD}."),
    calling("charge_card", card=CARD),
    returned(f"Error: card {CARD} was declined for api_key=Zx81Qw77Lm20Pp45"),
]
