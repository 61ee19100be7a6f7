import json
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import hlt

CASES = [json.loads(line) for line in Path(__file__).with_name("outputs.jsonl").read_text().splitlines()]
PIECES = [
    "<tool_call>",
    "</tool_call>",
    "<think>",
    "</think>",
    '{"name": "a"',
    ', "arguments": ',
    "{",
    "}",
    '"',
    "x",
]


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["case"])
def test_outputs_parse_as_stated(case):
    action = hlt.parse_action(case["text"], truncated=case["truncated"])
    assert (action.kind, [vars(call) for call in action.calls]) == (case.get("kind", "call"), case["calls"])


@pytest.mark.parametrize(
    "text",
    [
        'Sure.\n```\n[{"name": "ring", "arguments": {"bell": 2}}]\n```',
        '{"id": "a", "type": "function", "function": {"name": "ring", "arguments": "{\\"bell\\": 2}"}}',
        '{"tool_calls": [{"name": "ring", "args": {"bell": 2}}]}',
        '{"type": "tool_use", "id": "a", "name": "ring", "input": {"bell": 2}}',
        '{"action": "ring", "action_input": {"bell": 2}}',
        '<|python_tag|>{"name": "ring", "parameters": {"bell": 2}}',
        '<function_call>{"name": "ring", "arguments": {"bell": 2}}</function_call>',
        '<tool_call>[{"name": "ring", "arguments": {"bell": 2}}]',
        '<function=ring>{"bell": 2}</function>',
        'Sure.<x:tool_call><x:invoke name="ring"><x:parameter name="bell">2</x:parameter></x:invoke></x:tool_call>',
        '[TOOL_CALLS]ring[ARGS]{"bell": 2}',
        '[TOOL_CALLS][{"name": "ring", "arguments": {"bell": 2}, "id": "abcdefghi"}]',
        "Sure. [ring(bell=2)]",
        "ring(bell=2)",
        "```tool_code\nring(bell=2)\n```",
        "<|tool_call_start|>[ring(bell=2)]<|tool_call_end|>",
        '<|channel|>commentary to=functions.ring <|constrain|>json<|message|>{"bell": 2}<|call|>',
        '<|tool_call_begin|>functions.ring:0<|tool_call_argument_begin|>{"bell": 2}<|tool_call_end|>',
        'Sure.\nAction: ring\nAction Input: {"bell": 2}',
        'Is it {"name": "dim", "arguments": {}}?</think>[ring(bell=2)]',
    ],
)
def test_a_call_is_read_in_any_syntax(text):
    action = hlt.parse_action(text)
    assert (action.calls, action.text) == ((hlt.Call("ring", {"bell": 2}),), "Sure." * ("Sure." in text))


@pytest.mark.parametrize(
    "text",
    [
        "I will.\n{'name': 'ring', 'arguments': {'bell': 2}}",
        '```json\n{"name": "ring", "arguments": {"bell": }\n```',
        '{"tool_calls": [{"name": "ring", "arguments": {"bell": 2',
        "[ring(bell=loudest)]",
        "[ring(2)]",
        "[TOOL_CALLS] ring it",
        "<|tool_call|>[]",
        "<function=ring>\n<parameter=bell>\n2\n</function>",
        '<invoke name="ring"><parameter name="bell">2',
        "<|tool_call>call:ring{bell:2}<tool_call|>",
        "<|python_tag|>print(1 + x)",
        'TOOL_CALL: ring(bell="front")',
        'Sure.\n**Tool call:** `ring({"bell": 2})`',
        "Action: ring()",
        "functions.ring({bell: 2})",
        "call:ring{bell:2}",
        "<start_function_call>call:ring{}<end_function_call>",
    ],
)
def test_a_broken_call_or_an_unknown_syntax_is_malformed(text):
    assert hlt.parse_action(text).kind == "malformed"


@pytest.mark.parametrize(
    "text",
    [
        '{"name": "ring", "description": "Rings.", "parameters": {"type": "object"}}',
        '{"name": "Mia"}',
        '{"name": "Mia Berg", "arguments": ["too dear", "too far"]}',
        "[Terms(PDF)](https://example.com/terms) apply.",
        "Ticket(s) booked.",
        "Use ring(bell=2) in your script.",
        "```python\nimport bells\nring_bell(loud=True)\n```",
        "```python\napp.run(debug=True)\n```",
        "```python\nbells = [Bell(size=2)]\n```",
        "Action: none is needed.",
        "Call: Mia (mobile: 555 0100)",
        "Tool: Hammer(s) and nails",
        "Function: f(x=3) is 9.",
        pytest.param('{"a": ' * 50_000, id="deep"),
    ],
)
def test_data_and_code_in_a_reply_are_no_call(text):
    assert hlt.parse_action(text) == hlt.Action("text", text=text.strip())


@pytest.mark.parametrize(
    ("rest", "kind"),
    [
        ('<tool_call>{"name": "ring", "arguments": {"bell": 2}}</tool_call>', "call"),
        ("<tool_call><function=ring><parameter=bell>2</parameter></function></tool_call>", "call"),
        ('<tool_call>{"name": "ring", "arguments": {"bell": 1 + 1}}</tool_call>', "malformed"),
        ("", "empty"),
    ],
)
def test_a_call_ends_reasoning_that_is_never_closed(rest, kind):
    action = hlt.parse_action(f"<think>\nThe second.\n\n{rest}")
    assert (action.kind, action.reasoning) == (kind, "The second.")
    assert action.calls == (hlt.Call("ring", {"bell": 2}),) * (kind == "call")


def test_reasoning_that_is_cut_off_keeps_the_calls_it_considers():
    reasoning = 'Perhaps <tool_call>{"name": "ring", "arguments": {}}</tool_call>, but'
    action = hlt.parse_action(f"<think>{reasoning}", truncated=True)
    assert action == hlt.Action("truncated", reasoning=reasoning)


def test_the_schema_types_values_that_have_no_quotes():
    properties = {"zip": {"type": "string"}, "code": {"$ref": "#/$defs/Code"}, "loud": {"type": "boolean"}}
    properties |= {"note": {"anyOf": [{"type": "string"}, {"type": "null"}]}}
    tools = [{"name": "f", "parameters": {"properties": properties, "$defs": {"Code": {"enum": ["1"]}}}}]
    values = {"zip": "1234", "code": "1", "loud": "True", "note": "null", "other": "[1, 2]", "id": "007"}
    text = "".join(f"<parameter={key}>\n{value}\n</parameter>" for key, value in values.items())
    [call] = hlt.parse_action(f"<function=f>{text}</function>", tools=tools).calls
    assert call.arguments == values | {"loud": True, "note": None, "other": [1, 2]}


@settings(derandomize=True, max_examples=300, deadline=None)
@given(st.lists(st.sampled_from(PIECES), max_size=10).map("".join))
def test_a_broken_call_is_never_a_reply(text):
    action = hlt.parse_action(text)
    assert bool(action.calls) == (action.kind == "call")
    assert action.kind != "text" or "tool_call>" not in action.text


@pytest.mark.parametrize(
    ("text", "kind"),
    [
        ('Ringing.\n```json\n{"action": "ring", "bell": 2}\n```', "malformed"),
        ('{"tool": "ring", "bell": 2}', "malformed"),
        ('{"name": "ring", "description": "Rings a bell."}', "text"),
        ('{"name": "Mia", "bell": 2}', "text"),
    ],
)
def test_arguments_beside_the_name_of_a_tool_on_offer_are_a_broken_call(text, kind):
    ring = {"name": "ring", "parameters": {"type": "object", "properties": {"bell": {"type": "integer"}}}}
    assert hlt.parse_action(text, tools=[ring]).kind == kind


def test_deep_nesting_is_malformed():
    assert (
        hlt.parse_action('<tool_call>{"name": "a", "arguments": {"b": ' + "[" * 100_000).kind == "malformed"
    )
