import enum
from typing import Annotated, Literal

import pydantic
import pytest

from hlt.chat.json_schema import fits, member, resolve
from hlt.chat.messages import Call, tool
from hlt.chat.normalise import normalise_tools


class Speed(enum.StrEnum):
    FAST = "next_day"
    SLOW = "no_rush"


class Box(pydantic.BaseModel):
    kind: Literal["box"]
    inside: list["Box"] = []


class Tube(pydantic.BaseModel):
    kind: Literal["tube"]
    size: tuple[int, Speed]


class Order(pydantic.BaseModel):
    holder: Annotated[str, pydantic.Field(pattern=r"^[\p{L} ]+$")]
    speed: Speed | None = None
    parcel: Annotated[Box | Tube, pydantic.Field(discriminator="kind")] | None = None
    tags: dict[Annotated[str, pydantic.Field(pattern=r"^\p{Ll}+$")], int] = {}


def fit(schema, **arguments):
    return fits(Call("f", arguments), normalise_tools([tool("f", "", schema)]))


def one(schema, **others):
    return {"type": "object", "properties": {"x": schema}, **others}


@pytest.mark.parametrize(
    "arguments",
    [
        {"holder": "Zoë Núñez", "speed": None},
        {"holder": "R2D2"},
        {"speed": "next_day"},
        {"holder": "Al", "speed": "soon"},
        {"holder": "Al", "parcel": {"kind": "box", "inside": [{"kind": "box"}]}},
        {"holder": "Al", "parcel": {"kind": "box", "inside": [{"kind": "tube"}]}},
        {"holder": "Al", "parcel": {"kind": "tube", "size": [3, "no_rush"]}},
        {"holder": "Al", "parcel": {"kind": "tube", "size": ["no_rush", 3]}},
        {"holder": "Al", "tags": {"é": 1}},
        {"holder": "Al", "tags": {"é": "one"}},
    ],
)
def test_a_call_fits_what_pydantic_accepts(arguments):
    try:
        accepted = bool(Order.model_validate(arguments))
    except pydantic.ValidationError:
        accepted = False
    schema = Order.model_json_schema()
    assert fit(schema, **arguments) == accepted == fit(one(schema), x=arguments)


PAIR = {"type": "array", "items": [{"type": "integer"}, {"type": "string"}], "additionalItems": False}
ZOD = {"$schema": "http://json-schema.org/draft-07/schema#", "additionalProperties": False}


@pytest.mark.parametrize(
    ("schema", "good", "bad"),
    [
        (Box.model_json_schema(), {"kind": "box"}, {"kind": "box", "colour": "red"}),
        (one(PAIR, **ZOD), {"x": [1, "a"]}, {"x": [1, "a", 2]}),
        ({"properties": {"x": PAIR, "y": {"$ref": "#/properties/x/items/1"}}}, {"y": "a"}, {"y": 1}),
        (one({"type": "STRING", "enum": ["a"], "nullable": True}), {"x": None}, {"x": "b"}),
        (one({"type": "number", "minimum": 0, "exclusiveMinimum": True}), {"x": 0.5}, {"x": 0}),
        ({"allOf": [one({"type": "string"}), {"properties": {"y": {}}}]}, {"x": "a", "y": 1}, {"z": 1}),
        (one({}, patternProperties={r"^t_\p{L}+$": {"type": "string"}}, **ZOD), {"t_é": "a"}, {"t_1": "a"}),
        (one({"$ref": "http://127.0.0.1:9/schema.json"}), {}, {"x": 1}),
    ],
)
def test_older_and_other_spellings_are_checked(schema, good, bad):
    assert fit(schema, **good) and not fit(schema, **bad)


def test_a_pattern_that_backtracks_without_end_is_refused_once(capsys):
    schema = one({"type": "string", "pattern": "^(a|aa|a?a)+$"})
    assert not any(fit(schema, x="a" * length + "!") for length in range(60, 260))
    assert capsys.readouterr().err.count("backtracks") == 1


def test_a_resolved_schema_can_be_read_level_by_level():
    order = resolve(Order.model_json_schema())
    parcel = member(order, "parcel")
    assert member(order, "speed")["enum"] == member(member(parcel, "size"), 1)["enum"] == list(Speed)
    assert member(parcel, "kind")["enum"] == ["box", "tube"] and parcel["required"] == ["kind"]
    assert member(member(order, "tags"), "é") == {"type": "integer"}
    assert resolve(Box.model_json_schema())["required"] == ["kind"]
