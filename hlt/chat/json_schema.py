"""Tool schemas as Pydantic, Zod, OpenAPI and MCP servers write them: what they say, and what fits them."""

import functools
import json
from collections.abc import Iterable, Iterator, Sequence
from typing import Any
from urllib.parse import unquote

import jsonschema
import regex
from referencing import Registry

from hlt import console
from hlt.chat.messages import Call, Schema, Tool

_MATCH_SECONDS = 0.25
_ONE_SCHEMA = ("items", "prefixItems", "additionalProperties")
_NAMED_SCHEMAS = ("properties", "patternProperties")
_DEFINITIONS = ("$defs", "definitions")
_FOLDED = ("$ref", "allOf", "anyOf", "oneOf", *_DEFINITIONS)
_DRAFT = jsonschema.Draft202012Validator

_refused_patterns: set[str] = set()

Faults = Iterator[jsonschema.ValidationError]


def resolve(parameters: Schema) -> Schema:
    """A tool's parameters with `$ref`, `allOf`, `anyOf` and `oneOf` folded in at every level.

    The result says what a value may be, for code that reads `properties`, `items` and `enum`. It is looser than
    the schema, so `fits` does not use it. It is shared between callers, who must not change it.
    """
    return _resolve(json.dumps(parameters))


def member(schema: Schema, key: str | int | None = None) -> Schema:
    """What a resolved schema says of a property, of a tuple's entry, or with no key of an array's items."""
    if isinstance(key, str):
        patterned = (inner for p, inner in schema.get("patternProperties", {}).items() if _matches(p, key))
        found = schema.get("properties", {}).get(key) or next(patterned, schema.get("additionalProperties"))
    else:
        found = schema.get("prefixItems") or schema.get("items")
    if isinstance(found, list):
        found = _merge(found[key : key + 1] if isinstance(key, int) else found, alternatives=True)
    return found if isinstance(found, dict) else {}


def declares(schema: Schema, key: str) -> bool:
    """Whether a resolved schema expects a property. One that lists no properties expects any."""
    is_open = schema.get("additionalProperties") or "properties" not in schema
    return bool(is_open or key in schema["properties"] or member(schema, key))


def allows_null(schema: Schema) -> bool:
    """Whether a resolved schema lets a value be null."""
    return "type" not in schema or "null" in _listed(schema["type"]) or schema.get("nullable") is True


def fits(call: Call, tools: Sequence[Tool]) -> bool:
    """Whether the tool is offered, and the call has only arguments that it declares, with valid values."""
    schema = next((t["function"]["parameters"] for t in tools if t["function"]["name"] == call.name), None)
    return schema is not None and _fits(json.dumps(call.arguments), json.dumps(schema))


@functools.lru_cache(maxsize=256)
def _resolve(text: str) -> Schema:
    root = json.loads(text)
    targets: dict[str, Schema] = {}

    def follow(reference: str) -> Schema:
        if reference not in targets:
            targets[reference] = {}  # A schema that holds itself says nothing of its inner copy.
            targets[reference] = fold(_target(root, reference))
        return targets[reference]

    def fold(schema: Any) -> Schema:
        if not isinstance(schema, dict):
            return {}
        own = {key: value for key, value in schema.items() if key not in _FOLDED}
        for key in _ONE_SCHEMA:
            if isinstance(inner := own.get(key), dict | list):
                own[key] = list(map(fold, inner)) if isinstance(inner, list) else fold(inner)
        for key in _NAMED_SCHEMAS:
            if isinstance(inner := own.pop(key, None), dict):
                own[key] = {name: fold(entry) for name, entry in inner.items()}
        if "const" in own:
            own["enum"] = [own.pop("const")]
        for key in ("enum", "required"):
            if not isinstance(own.get(key), list) or not own[key]:
                own.pop(key, None)
        parts = [own, *map(fold, _listed(schema.get("allOf")))]
        if isinstance(schema.get("$ref"), str):
            parts.append(follow(schema["$ref"]))
        for key in ("anyOf", "oneOf"):
            parts.append(_merge(list(map(fold, _listed(schema.get(key)))), alternatives=True))
        return _merge(parts, alternatives=False)

    return fold(root)


def _merge(schemas: list[Schema], alternatives: bool) -> Schema:
    """One schema for several, of which a value must meet either one or all. Earlier ones settle a clash."""
    schemas = list({id(schema): schema for schema in schemas if schema}.values())
    if len(schemas) == 1:
        return schemas[0]
    merged: Schema = {}
    for key in dict.fromkeys(key for schema in schemas for key in schema):
        values = [schema[key] for schema in schemas if key in schema]
        if key in _NAMED_SCHEMAS:
            names = dict.fromkeys(name for value in values for name in value)
            merged[key] = {n: _merge([v[n] for v in values if n in v], alternatives) for n in names}
        elif key == "required" and alternatives:
            objects = [schema.get(key, ()) for schema in schemas if schema.get("type") != "null"]
            merged[key] = [name for name in values[0] if all(name in names for names in objects)]
        elif key == "required" or (alternatives and key in ("enum", "type")):
            union = list({json.dumps(v): v for value in values for v in _listed(value)}.values())
            merged[key] = union[0] if key == "type" and len(union) == 1 else union
        else:
            merged[key] = values[0]
    return merged


def _target(root: Schema, reference: str) -> Any:
    """What a `$ref` points at, or None. Nothing is ever fetched.

    A model's schema that is pasted into another brings its definitions along, while its references still start
    at the root. So a reference is tried on each nested schema too, which jsonschema's resolver would not do.
    """
    if not reference.startswith("#"):
        return None
    steps = [unquote(step).replace("~1", "/").replace("~0", "~") for step in reference.split("/")[1:]]
    starts = [root]
    for start in starts:
        node: Any = start
        for step in steps:
            node = _children(node).get(step)
        if node is not None:
            return node
        starts += _children(start).values()
    return None


def _children(node: Any) -> dict[str, Any]:
    if isinstance(node, list):
        return {str(index): inner for index, inner in enumerate(node)}
    return node if isinstance(node, dict) else {}


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [] if value is None else [value]


@functools.lru_cache(maxsize=64)  # Several items share each gold.
def _fits(arguments_text: str, schema_text: str) -> bool:
    arguments = json.loads(arguments_text)
    try:
        declared = all(declares(_resolve(schema_text), key) for key in arguments)
        return declared and _validator(schema_text).is_valid(arguments)
    except Exception:  # A broken schema can fail in any way, and then nothing fits it.
        return False


@functools.lru_cache(maxsize=256)
def _validator(text: str) -> Any:
    """Draft 2020-12, with the older spellings that are still written, and patterns that `re` lacks."""
    # A `$schema` would make jsonschema swap this validator for a stock one.
    root = json.loads(text, object_hook=lambda node: {k: v for k, v in node.items() if k != "$schema"})

    def reference(validator: Any, target: str, value: Any, schema: Schema) -> Faults:
        found = _target(root, target)
        return validator.descend(value, False if found is None else found)

    own = {"pattern": _pattern, "patternProperties": _pattern_properties, "additionalProperties": _additional}
    keywords = _DRAFT.VALIDATORS | own | {"$ref": reference}
    checker = jsonschema.validators.create(_DRAFT.META_SCHEMA, keywords, applicable_validators=_respelled)
    # Its empty registry keeps the keywords that are not replaced here from fetching anything.
    return checker(root, registry=Registry())


def _respelled(schema: Schema) -> Iterable[tuple[str, Any]]:
    """The keywords to check for one level of a schema."""
    new = dict(schema)
    if isinstance(new.get("items"), list):  # Draft 7 writes a tuple like this.
        new |= {"prefixItems": new["items"], "items": new.get("additionalItems", True)}
    for key, bound in (("exclusiveMinimum", "minimum"), ("exclusiveMaximum", "maximum")):
        if isinstance(new.get(key), bool) and new.pop(key):  # OpenAPI 3.0 has a flag, and `nullable`.
            new[key] = new[bound]
    if new.pop("nullable", None) is True:
        return [("anyOf", [{"type": "null"}, new])]
    return schema.items() if new == schema else [("allOf", [new])]


def _pattern(validator: Any, pattern: str, value: Any, schema: Schema) -> Faults:
    if isinstance(value, str) and not _matches(pattern, value):
        yield jsonschema.ValidationError(f"{value!r} does not match {pattern!r}")


def _pattern_properties(validator: Any, patterns: Schema, value: Any, schema: Schema) -> Faults:
    for key in value if isinstance(value, dict) else ():
        for pattern, inner in patterns.items():
            if _matches(pattern, key):
                yield from validator.descend(value[key], inner)


def _additional(validator: Any, inner: Any, value: Any, schema: Schema) -> Faults:
    for key in value.keys() - schema.get("properties", {}) if isinstance(value, dict) else ():
        if not any(_matches(pattern, key) for pattern in schema.get("patternProperties", ())):
            yield from validator.descend(value[key], inner)


def _matches(pattern: str, text: str) -> bool:
    """A pattern that is broken, or has once run out of time, matches nothing."""
    if pattern in _refused_patterns:
        return False
    try:
        return bool(regex.search(pattern, text, timeout=_MATCH_SECONDS))
    except (TimeoutError, regex.error) as error:
        _refused_patterns.add(pattern)
        why = "backtracks too long" if isinstance(error, TimeoutError) else f"is not valid ({error})"
        console.warn(f"The pattern {pattern!r:.80} in a tool's schema {why}. No call is taken to fit it.")
        return False
