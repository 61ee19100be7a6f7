"""What can be read off a conversation with no model and no knowledge of its domain. Most patterns are English.

Here are calls, values and names. `transcript` indexes a conversation, and `slots` follows an argument through it.
"""

import ast
import dataclasses
import functools
import json
import re
import tomllib
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from hlt.chat import json_schema
from hlt.chat.messages import Call, Message, Schema, Tool, calls_of
from hlt.reading.failures import has_failed

_VOCABULARY = tomllib.loads(Path(__file__).with_name("vocabulary.toml").read_text(encoding="utf-8"))
_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+|\d+|[^\W\d_]+")
_SENTENCE_END = re.compile(r"(?<=[^\d][.!?])\s+|(?<=\d\d[.!?])\s+|\n+")
_ASKS = re.compile(
    r"[?\uff1f]|\bplease (?:provide|confirm|tell|give|specify|share|send|reply|choose|select|let me know wh)"
    r"|\bi(?:'ll| will| just| still)? need (?:to know|your|the|a)\b",
    re.I,
)
_COURTESY = re.compile(
    r"(?:anything|something) (?:else|more|further)|what else|(?:other|further|more) (?:questions|help|assistance)"
    r"|(?:will|would) that be all|is that (?:all|everything)|(?:help|assist) you (?:further|more)",
    re.I,
)
_CORRECTS = re.compile(
    r"\b(?:sorry|i meant?|misspoke|actually|instead|wrong|correction|mistake|typo|oops|wait,|my old"
    r"|(?:scratch|forget) that|changed my mind|make (?:it|that)"
    r"|stattdessen|eigentlich|plutôt|perdón|invece|(?:not|isn.t) mine)(?!\w)",
    re.I,
)
_NAMESPACES = frozenset(("book", "call", "email", "file", "issue", "list", "log", "order", "post", "report"))
_LOOKUP_NOUNS = frozenset(("balance", "details", "directions", "info", "status", "think", "weather"))
# The start of what some tokenizer may read as one control token: <tool_call>, <|im_end|>, </s>, [INST].
_MARKUP = re.compile(r"(?=(<[^\s<>@\u200b]{1,60}>|\[/?g?[A-Z_]{3,}\])).")
_ID = re.compile(r"#?[A-Za-z][A-Za-z_-]*\d[\w-]*")


@dataclasses.dataclass(frozen=True, eq=False)
class Step:
    """A call with its result."""

    call: Call
    turn: int  # the index of the message that makes the call
    content: str | None  # the result as logged; None where the log ends first
    result: Any  # decoded, if it is JSON
    failed: bool
    result_turn: int  # where the result is, or would be

    @property
    def worked(self) -> bool:
        return self.content is not None and not self.failed


def steps_of(messages: Sequence[Message]) -> list[Step]:
    steps = []
    for turn, message in enumerate(messages):
        for at, call in enumerate(calls_of(message), turn + 1):
            answered = at < len(messages) and all(m["role"] == "tool" for m in messages[turn + 1 : at + 1])
            content = messages[at]["content"] if answered else None
            value = _decode(content) if content else content
            failed = has_failed(value, call, is_lookup(call.name))
            steps.append(Step(call, turn, content, value, bool(failed), at))
    return steps


def parts_of(messages: list[Message]) -> tuple[list[Message], list[Message], list[Message]]:
    """A prompt's policy, its history, and its request: the last user message and all that follows it."""
    start = next((i for i, message in enumerate(messages) if message["role"] != "system"), 0)
    asked = max((i for i, message in enumerate(messages) if message["role"] == "user"), default=start)
    return messages[:start], messages[start:asked], messages[asked:]


def leaves(value: Any, key: str = "") -> Iterator[tuple[str, Any]]:
    """Every scalar in a JSON value, with the key nearest to it."""
    if isinstance(value, dict):
        for name, inner in value.items():
            yield from leaves(inner, name)
    elif isinstance(value, list):
        for inner in value:
            yield from leaves(inner, key)
    elif value is not None:
        yield key, value


def values_in(value: Any, key: str | None = None) -> list[Any]:
    """Every scalar in a JSON value, or those under `key`."""
    return [leaf for name, leaf in leaves(value) if key in (None, name)]


def spell(value: Any) -> str:
    """A scalar as a person would type it."""
    return str(int(value) if isinstance(value, float) and value.is_integer() else value)


def text_of(messages: Iterable[Message]) -> str:
    """All that the messages say, in lower case and with JSON escapes undone, for `holds` to search."""
    parts = []
    for message in messages:
        parts.append(message["content"] or "")
        parts += (text for call in _calls_as_text(message) for text in call)
    return "\n".join(_unescape(part) if "\\" in part else part for part in parts).lower()


def defuse(text: str, is_foreign: Callable[[str], bool] = lambda spelling: True) -> str:
    """Text in which no foreign markup can be a control token, because a zero-width space follows its bracket."""
    return _MARKUP.sub(lambda match: f"{match[0]}\u200b" if is_foreign(match[1]) else match[0], text)


def fingerprint(message: Message) -> bytes:
    """What a message says, whatever ids and key order its log gave it."""
    return ascii((message["role"], message["content"], _calls_as_text(message))).encode()


def _calls_as_text(message: Message) -> list[tuple[str, str]]:
    return [(c["function"]["name"], c["function"]["arguments"]) for c in message.get("tool_calls", ())]


def holds(text: str, value: Any) -> bool:
    """Whether lower-case `text` holds the value whole: "7" is not in "2027"."""
    needle = spell(value).lower()
    at = text.find(needle) if needle else -1
    while at >= 0:
        end = at + len(needle)
        if not (_joins(text[at - 1 : at], needle[0]) or _joins(text[end : end + 1], needle[-1])):
            return True
        at = text.find(needle, at + 1)
    return False


@functools.cache
def vocabulary(*lists: str) -> frozenset[str]:
    return frozenset(word for name in lists for word in _VOCABULARY[name])


@functools.lru_cache(maxsize=4096)
def words(name: str) -> tuple[str, ...]:
    """The words of a tool's or an argument's name, in any naming style."""
    return tuple(word.lower() for word in _WORD.findall(name.rpartition(".")[2])) or (name,)


@functools.lru_cache(maxsize=4096)
def is_lookup(name: str) -> bool:
    """Whether a tool's name says that it changes nothing. A namespace may come before the verb."""
    lookups, actions = vocabulary("lookup_verbs"), vocabulary("overwriting_verbs", "other_verbs")
    parts = words(name.rpartition("__")[2])
    verbs = [word for word in parts if word in lookups or word in actions]
    if not verbs:
        return parts[-1] in _LOOKUP_NOUNS
    # Many verbs are also nouns, and those may be the namespace: `file_search`, `order_get_status`.
    if verbs[0] in _NAMESPACES and verbs[1:] and parts[1] == verbs[1]:
        return verbs[1] in lookups
    return verbs[0] in lookups


def is_id(key: str, value: Any) -> bool:
    if words(key)[-1] in vocabulary("ids"):
        return isinstance(value, str | int) and not isinstance(value, bool)
    return isinstance(value, str) and bool(_ID.fullmatch(value))


def noun_of(key: str) -> str:
    """What an argument names: "order" for `order_id`."""
    parts = words(key)
    return " ".join(parts[:-1] if len(parts) > 1 and parts[-1] in vocabulary("ids") else parts)


def target_of(call: Call) -> str | None:
    """The argument that says which entity a call is about."""
    scalars = {key: v for key, v in call.arguments.items() if isinstance(v, str | int | float) and v != ""}

    def rank(key: str) -> tuple[bool, ...]:
        named = set(words(noun_of(key))) <= set(words(call.name))
        return is_id(key, ""), is_id(key, scalars[key]), named

    return max(scalars, key=rank, default=None)


def schema_of(tools: Sequence[Tool], name: str) -> Schema | None:
    """The parameters of the tool `name`, with references resolved, or None if it is not offered."""
    functions = (tool["function"] for tool in tools)
    return next((json_schema.resolve(f["parameters"]) for f in functions if f["name"] == name), None)


def sentences(text: str) -> list[str]:
    return [sentence for sentence in _SENTENCE_END.split(text.strip()) if sentence]


@functools.lru_cache(maxsize=1024)
def question_in(text: str) -> str:
    """A reply from its first real question on, or "" if it asks for nothing."""
    if _ASKS.search(text):
        for sentence in sentences(text):
            if _ASKS.search(sentence) and (", or " in sentence or not _COURTESY.search(sentence)):
                return text[text.index(sentence) :].strip()
    return ""


def is_correction(text: str) -> bool:
    return bool(_CORRECTS.search(text))


def _joins(neighbour: str, edge: str) -> bool:
    # Scripts that put no spaces between words have no boundary to look for.
    return neighbour.isalnum() and edge.isalnum() and neighbour.isascii() and edge.isascii()


def _decode(text: str) -> Any:
    """A result as data, if it is JSON or what Python prints for a dict."""
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        if not text.startswith("{'") or len(text) > 100_000:
            return text
    try:
        return json.loads(json.dumps(ast.literal_eval(text)))
    except (ValueError, TypeError, SyntaxError, RecursionError, MemoryError):
        return text


@functools.lru_cache(maxsize=256)
def _unescape(text: str) -> str:
    return "\n".join(f"{key} {value}" for key, value in leaves(_decode(text)))
