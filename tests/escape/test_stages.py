import json

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from hlt.chat import formats
from hlt.chat.syntax import Delimiters
from hlt.escape.guard.stages import NAMING, SEEKING, WRITING, Stage, TokenBytes, name_hash

LENGTH = 512
JSON = Delimiters()


@jax.jit
def follow(tokens, table):
    def step(stage, token):
        stage = stage.advance(token, table)
        return stage, (stage.phase, stage.name)

    return jax.lax.scan(step, Stage.initial(tokens.shape[1:]), tokens)[1]


def phases(text, size, delimiters=JSON):
    """(bytes read, phase, name hash) after each token, with `size` bytes to a token."""
    data = text.encode()
    pieces = [data[at : at + size] for at in range(0, len(data), size)]
    spellings = [*pieces, *[b""] * (LENGTH - len(pieces)), b" " * (LENGTH - len(data))]
    phase, name = follow(jnp.arange(LENGTH)[:, None], TokenBytes.of(spellings, delimiters))
    return zip(
        np.cumsum([len(piece) for piece in pieces]), phase[:, 0].tolist(), name[:, 0].tolist(), strict=False
    )


awkward = st.text('{}"\\: nameé', max_size=8)
arguments = st.dictionaries(
    st.just("name") | awkward, awkward | st.fixed_dictionaries({"name": awkward}), max_size=2
)
calls = st.lists(
    st.tuples(st.sampled_from(["get", "get_all", "météo.天気"]), arguments), min_size=1, max_size=2
)


@settings(max_examples=40, deadline=None, derandomize=True)
@given(calls, st.sampled_from(["", 'I "will" call {it', '""']), st.sampled_from([None, 1]), st.integers(1, 7))
def test_the_stage_follows_the_calls_wherever_tokens_split(calls, preamble, indent, size):
    text, expected = preamble, []  # expected: (from this many bytes on, phase, name)
    for name, values in calls:
        body = json.dumps({"name": name, "arguments": values}, ensure_ascii=False, indent=indent)
        start = len(f"{text}<tool_call>\n".encode())
        named = start + body.index('"name": "') + len('"name": "')
        expected += [
            (named, NAMING, None),
            (named + len(name.encode()) + 1, WRITING, name),
            (start + len(body.encode()), SEEKING, None),
        ]
        text += f"<tool_call>\n{body}\n</tool_call>"

    for read, phase, hashed in phases(text, size):
        _, wanted, name = max(
            [(0, SEEKING, None), *(e for e in expected if e[0] <= read)], key=lambda e: e[0]
        )
        assert phase == wanted
        assert name is None or hashed == name_hash(name)


def test_rows_with_tokens_of_different_lengths_do_not_disturb_each_other():
    table = TokenBytes.of([b'{"name": "get', b'"', b'_all", "arguments": {', b""], JSON)
    phase, name = follow(jnp.array([[0, 0, 3], [1, 2, 0]]), table)
    assert phase.tolist() == [[NAMING, NAMING, SEEKING], [WRITING, WRITING, NAMING]]
    assert name[1, :2].tolist() == [name_hash("get"), name_hash("get_all")]
    assert name_hash("get") != name_hash("get_all")


@pytest.mark.parametrize(
    ("syntax", "parts"),  # the parts alternate: outside a call's arguments, then inside them
    [
        (
            "qwen_xml",
            [
                "A <b>.<function=get>",
                '<parameter=a>"}</parameter></function>',
                "<function=put>",
                "</function>",
            ],
        ),
        ("mistral", ["[x] [TOOL_CALLS]get[", 'ARGS]{"a": {"b": "}"}}', "[TOOL_CALLS]put[", "ARGS]{}"]),
        ("pythonic", ["One (moment). [get(", """a=')"', b=(1, 2))""", ", put(", ")"]),
        (
            "invoke_xml",
            [
                '<invoke name="get"',
                '><parameter name="a">1</parameter></invoke>',
                '<invoke name="put"',
                "></invoke>",
            ],
        ),
    ],
)
def test_other_syntaxes_are_followed_by_their_delimiters(syntax, parts):
    names = [None, name_hash("get"), None, name_hash("put")]
    expected = [name for part, name in zip(parts, names, strict=True) for _ in part]
    after_each_byte = phases("".join(parts), 1, formats.syntaxes()[syntax].delimiters)
    assert [name if phase == WRITING else None for _, phase, name in after_each_byte] == [*expected[1:], None]


def test_arguments_before_the_name_are_an_argument_stage_with_no_tool_chosen():
    parts = [
        ('[{"arguments": {', SEEKING, None),
        ('"name": "}", "a": {"b": 1}}', WRITING, 0),
        (', "name": "', SEEKING, None),
        ('get"', NAMING, None),
        ("}", WRITING, name_hash("get")),
        (', {"arguments": {', SEEKING, None),
        ("}", WRITING, 0),
    ]
    before_each_byte = [(phase, name) for text, phase, name in parts for _ in text]
    found = phases("".join(text for text, _, _ in parts), 1)
    assert [(phase, name if phase == WRITING else None) for _, phase, name in found] == [
        *before_each_byte[1:],
        (SEEKING, None),
    ]
