"""Finds where a call first leaves the offered tools' schemas, and which tokens could stand there."""

import functools
import json
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import llguidance
import llguidance.hf
import numpy as np

from hlt.chat import json_schema
from hlt.chat.actions import parse_action
from hlt.chat.messages import Call, Function, Schema, Tool, assistant, tool
from hlt.chat.normalise import normalise_tools
from hlt.chat.render import Renderer
from hlt.model.tree import Tokens

# With free white space, a model that is refused a token may write spaces for ever.
_STYLE = {"whitespace_flexible": False, "item_separator": ", ", "key_separator": ": ", "lenient": True}


class Fault(NamedTuple):
    at: int  # the first token that no valid call has
    matcher: llguidance.LLMatcher  # has read the call up to there


class Form(NamedTuple):
    """How a template writes a call as JSON."""

    is_tagged: bool  # the call token stands before the JSON, and is no part of it
    before: str  # white space
    sample: Any  # a call, or a list of one
    after: str
    closing: int  # the token that follows


def first_fault(renderer: Renderer, tokens: Tokens, tools: Sequence[Tool]) -> Fault | None:
    """None for a reply and for valid calls, and where the template does not write its calls as JSON."""
    if not (tools and (form := form_of(renderer))):
        return None
    tools, opens = normalise_tools(tools), tokens == renderer.call_token

    def is_valid(part: Tokens) -> bool:
        action = parse_action(renderer.decode(part), tools=tools)
        return action.kind != "malformed" and all(json_schema.fits(call, tools) for call in action.calls)

    if is_valid(tokens):  # Its reasoning may still mention the call token.
        return None
    starts = np.flatnonzero(opens if form.is_tagged else opens[:1]).tolist()
    for start, stop in zip(starts, [*starts[1:], len(tokens)], strict=False):
        # The grammar also fixes the order of arguments and the spacing, so it judges only calls that are invalid.
        if is_valid(tokens[start:stop]):
            continue
        written = parse_action(renderer.decode(tokens[start:stop]), tools=tools).calls
        grammar = _grammar(form, tools, {call.name: call.arguments for call in written})
        matcher = llguidance.LLMatcher(_tokenizer(renderer, form.closing), grammar, log_level=0)
        first = start + form.is_tagged
        at = first + matcher.try_consume_tokens(tokens[first:].tolist())
        is_closed = form.closing in tokens[first : at + matcher.is_accepting()]
        if at < len(tokens) and not (is_closed or matcher.is_error()):
            return Fault(at, matcher)
    return None


@functools.lru_cache(maxsize=1)
def form_of(renderer: Renderer) -> Form | None:
    tokens = renderer.reply(assistant(calls=[Call("a", {})])).tolist()
    markup = {*renderer.tokenizer.added_tokens_decoder, *renderer.stop_ids}
    is_tagged = tokens[0] in markup
    stop = next(index for index, token in enumerate(tokens) if index and token in markup)
    # Decoded without the tag, the text would lose a leading space under SentencePiece.
    text = renderer.decode(tokens[:stop]).removeprefix(renderer.decode(tokens[:is_tagged]))
    try:
        before, _, after = text.partition(text.strip())
        return Form(is_tagged, before, json.loads(text), after, tokens[stop])
    except ValueError:
        return None


@functools.lru_cache(maxsize=1)
def _tokenizer(renderer: Renderer, closing: int) -> llguidance.LLTokenizer:
    return llguidance.hf.from_tokenizer(renderer.tokenizer, eos_token=closing)


def _grammar(form: Form, tools: Sequence[Tool], written: Mapping[str, Mapping[str, Any]]) -> str:
    is_list = isinstance(form.sample, list)
    sample = form.sample[0] if is_list else form.sample

    def call(function: Function) -> Schema:
        arguments = _arguments(function, written.get(function["name"], {}))
        parts = {key: arguments if value == {} else {"type": "string"} for key, value in sample.items()}
        parts["name"] = {"const": function["name"]}
        return {"type": "object", "properties": parts, "required": list(parts), "additionalProperties": False}

    schema: Schema = {"anyOf": [call(tool["function"]) for tool in tools]}
    if is_list:
        schema = {"type": "array", "items": schema, "minItems": 1}
    before, after = (json.dumps(space) if space else "" for space in (form.before, form.after))
    return f"start: {before} calls {after}\ncalls: %json {json.dumps(schema | {'x-guidance': _STYLE})}"


def _arguments(function: Function, written: Mapping[str, Any]) -> Schema:
    """A grammar is stricter than its schema, so this one is bent to the order and the valid values `written`."""
    name, parameters = function["name"], function["parameters"]
    schema = json_schema.resolve(parameters)
    declared, each_optional = schema["properties"], [tool(name, "", parameters | {"required": []})]
    properties = {key: _enforceable(declared[key]) for key in (*written, *declared) if key in declared}
    for key in written.keys() & declared:
        if json_schema.fits(Call(name, {key: written[key]}), each_optional):
            properties[key] = {"anyOf": [properties[key], {"const": written[key]}]}
    return {"additionalProperties": False} | schema | {"type": "object", "properties": properties}


def _enforceable(schema: Schema) -> Schema:
    """One argument that llguidance cannot compile, say for a look-ahead, would free every tool of its schema."""
    error = llguidance.LLMatcher.validate_grammar(
        f"start: %json {json.dumps(schema | {'x-guidance': _STYLE})}"
    )
    return {key: schema[key] for key in schema.keys() & {"type"}} if error else schema
