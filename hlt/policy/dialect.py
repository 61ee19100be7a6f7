"""The body of a chat completion, as one server will take it. Providers differ, so it learns from refusals."""

import dataclasses
import hashlib
import itertools
import json
import re
from collections.abc import Mapping, Sequence
from typing import Any

from hlt import console
from hlt.chat import fallbacks
from hlt.chat.actions import CALL_TAG, THINK_CLOSE, THINK_OPEN, Action, parse_action
from hlt.chat.formats import hermes
from hlt.chat.messages import PORTABLE_ID, Call, Message, assistant, calls_of, number_calls, to_json
from hlt.chat.syntax import read_call
from hlt.policy.protocol import Request, Response, Sampling

Json = dict[str, Any]

# Ways to hand reasoning back, most native first. No template strips the last.
REASONING_FORMS = ("fields", "think", "text")

# A server applies its own default, or its model's, to any of these that a request leaves out.
_NEUTRAL = {
    "frequency_penalty": 0,
    "presence_penalty": 0,
    "repetition_penalty": 1,
    "repeat_penalty": 1,
    "min_p": 0,
}
# Fields that some servers refuse. Claude takes `temperature` or `top_p` but not both, so `top_p` goes first.
_OPTIONAL = (
    *_NEUTRAL,
    *("chat_template_kwargs", "reasoning_content", "reasoning", "seed", "max_tokens"),
    *("top_k", "top_p", "temperature"),
)
_REFUSAL = re.compile(
    r"unsupported|not (?:support|permitted|allowed)|unrecognized|unknown|unexpected|deprecated|cannot both",
    re.IGNORECASE,
)
# Older servers know this field but not the value "none", and say so in many ways.
_NO_EFFORT = re.compile(r"reasoning.?effort|invalid (?:reasoning|think) value", re.IGNORECASE)
_PIECE = re.compile(rb"[A-Za-z]{1,4}|\S|\s{2}")  # A text has no more tokens than such pieces.
_CALL_TOKENS = 16  # fewer than a call has, and more than a template adds to a reply
_NAMES, _SIGNATURES, CALLS_AS_TEXT = "names", "signatures", "calls as text"
_WARNINGS = {
    _NAMES: "The server refuses some tool names, so they are sent in letters, digits, _ and -, and mapped back.",
    _SIGNATURES: "The server wants thought signatures, so calls that it did not make get a placeholder.",
    "temperature": "The server refuses the field 'temperature', so it samples as it likes and runs may differ.",
}
# What Gemini documents for a call in a history that it did not write.
_NO_SIGNATURE = {"google": {"thought_signature": "skip_thought_signature_validator"}}
_LONGEST_NAME = 64
_VLLM_FIELD = "prompt_logprobs"
_LLAMA_SERVER = re.compile(r"b\d+-[\w-]+")  # its `system_fingerprint`: a build number and a commit


@dataclasses.dataclass
class Dialect:
    model: str
    thinking: bool
    relays: bool = False  # Then a call is only what the server took for one.
    quirks: frozenset[str] = frozenset()  # the fields that the server refuses, and what else it asks for
    signatures: dict[str, list[Any]] = dataclasses.field(default_factory=dict)  # by `_turn_key`
    # The server is llama-server or vLLM. They render the model's own template, and never cut a prompt.
    renders_template: bool = False
    is_hlt: bool = False  # Then it loses and cuts nothing, and needs no probe.

    def body(
        self, request: Request, forms: Sequence[str], sampling: Sampling, quirks: frozenset[str]
    ) -> Json:
        """`forms` says how to send each message's reasoning."""
        names = _portable_names(request) if _NAMES in quirks else {}

        def allowed(fields: Json) -> Json:
            return {key: value for key, value in fields.items() if key not in quirks}

        def renamed(entry: Mapping[str, Any]) -> Json:
            name = entry["function"]["name"]
            return {**entry, "function": entry["function"] | {"name": names.get(name, name)}}

        messages = []
        for index, message in enumerate(number_calls(request.messages, PORTABLE_ID)):
            if CALLS_AS_TEXT in quirks:
                message = _with_calls_in_text(message)
            sent = allowed(_with_reasoning(message, forms[index]))
            if calls := message.get("tool_calls"):
                sent["tool_calls"] = list(map(renamed, calls))
                self._sign(sent["tool_calls"], request.messages[: index + 1], quirks)
            messages.append(sent)
        body = {
            "model": self.model,
            "messages": messages,
            "max_completion_tokens" if "max_tokens" in quirks else "max_tokens": sampling.max_new_tokens,
            "temperature": sampling.temperature,
            "top_p": sampling.top_p,
            "seed": request.seed,
            "chat_template_kwargs": {"enable_thinking": self.thinking},
            **({} if self.thinking else {"reasoning_effort": "none"}),
            **({"top_k": sampling.top_k or -1} if sampling.temperature else {}),
            **({"keep_reasoning": request.keep_reasoning} if self.is_hlt else {}),
            **_NEUTRAL,
            **({"tools": list(map(renamed, request.tools))} if request.tools else {}),
        }
        return json.loads(to_json(allowed(body)).encode(errors="replace"))  # A lone surrogate cannot be sent.

    def learn(self, quirks: Sequence[str]) -> None:
        for quirk in quirks:
            # A server that does not know a neutral field has no default for it.
            if quirk not in self.quirks and quirk not in _NEUTRAL:
                console.warn(_WARNINGS.get(quirk, f"The server refuses {quirk!r}, so it is left out."))
            self.quirks |= {quirk}

    def read(self, text: str, request: Request, quirks: frozenset[str]) -> Response:
        """The response in a server's reply to the body made with `quirks`."""
        reply = json.loads(text)
        choice, usage = reply["choices"][0], reply.get("usage") or {}
        message, finish = choice["message"], choice.get("finish_reason")
        fingerprint = str(reply.get("system_fingerprint"))
        self.is_hlt = fingerprint.startswith("hlt-")
        self.renders_template = bool(_LLAMA_SERVER.fullmatch(fingerprint)) or _VLLM_FIELD in reply
        if finish in ("error", "abort", "content_filter"):
            raise ValueError("the server ended the reply, not the model")
        content = message.get("content") or message.get("refusal") or ""
        if isinstance(content, list):
            content = "".join(part.get("text", "") for part in content)
        reasoning = message.get("reasoning_content") or message.get("reasoning") or ""
        legacy = message.get("function_call")
        entries = message.get("tool_calls") or ([legacy] if legacy else [])
        functions = [entry.get("function", entry) for entry in entries]

        # A reply of reasoning alone may be a block that was never closed, with a call at its end.
        if reasoning and not (content or functions):
            content, reasoning = THINK_OPEN + reasoning, ""
        # A server may leave a call that it does not know in the content, or repeat there one that it parsed.
        action = parse_action(content, finish == "length", request.tools)
        # Beside a parsed call, "Calling: f()" is only its announcement.
        is_announced = functions and action.kind == "malformed" and not CALL_TAG.search(content)
        if is_announced or (self.relays and action.kind in ("call", "malformed")):
            action = Action("text", text=content)
        if (functions or finish == "tool_calls") and action.kind in ("call", "text", "empty"):
            action = _with_calls(action, functions)
        elif action.kind == "text" and not self.thinking and _hides_output(usage, reasoning + content):
            action = dataclasses.replace(action, kind="malformed")
        real = {sent: name for name, sent in _portable_names(request).items()} if _NAMES in quirks else {}
        calls = tuple(Call(real.get(call.name, call.name), call.arguments) for call in action.calls)
        if any(extras := [entry.get("extra_content") for entry in entries]):
            self.signatures[_turn_key([*request.messages, assistant(calls=calls)])] = extras

        output = [f"{THINK_OPEN}{reasoning}{THINK_CLOSE}" if reasoning else "", content]
        output += [f"{hermes.OPEN}{to_json(function)}{hermes.CLOSE}" for function in functions]
        return Response(
            dataclasses.replace(action, calls=calls, reasoning=reasoning.strip() or action.reasoning),
            output="\n".join(filter(None, output)),
            prompt_tokens=usage.get("prompt_tokens") or 0,
            completion_tokens=usage.get("completion_tokens") or 0,
            reasoning_tokens=_thoughts(usage),
        )

    def _sign(self, calls: list[Json], history: Sequence[Message], quirks: frozenset[str]) -> None:
        """Gemini signs the first call of each of its turns, and wants the signature back in later requests."""
        own = self.signatures.get(_turn_key(history)) if self.signatures else None
        placeholder = [_NO_SIGNATURE] if _SIGNATURES in quirks else []
        for call, extra in zip(calls, own or placeholder, strict=False):
            call |= {"extra_content": extra} if extra else {}


def suspected_quirk(refusal: str, request: Request, quirks: frozenset[str]) -> str | None:
    """One more quirk that is worth a try, from why a body made with `quirks` was refused."""
    found = ["reasoning_effort"] if _NO_EFFORT.search(refusal) else []
    if _REFUSAL.search(refusal):  # It may name the field in camel case.
        words = re.findall(r"\w+", refusal.lower().replace("_", ""))
        found += [field for field in _OPTIONAL if field.replace("_", "") in words]
    found += [_SIGNATURES] if "thought_signature" in refusal else []
    found += [_NAMES] if "name" in refusal.lower() and _portable_names(request) else []
    return next((quirk for quirk in found if quirk not in quirks), None)


def _hides_output(usage: Json, shown: str) -> bool:
    """Servers drop a call of a tool that is not on offer, and keep the words before it. Its tokens still count."""
    pieces = len(_PIECE.findall(shown.encode(errors="replace")))
    return (usage.get("completion_tokens") or 0) - _thoughts(usage) > pieces + _CALL_TOKENS


def _thoughts(usage: Json) -> int:
    return (usage.get("completion_tokens_details") or {}).get("reasoning_tokens") or 0


def _portable_names(request: Request) -> dict[str, str]:
    """A distinct name that every provider takes, for each name in the tools or the history that is not one."""
    names = [tool["function"]["name"] for tool in request.tools]
    names += [call["function"]["name"] for m in request.messages for call in m.get("tool_calls", ())]
    portable: dict[str, str] = {}
    for name in dict.fromkeys(names):
        if (stem := re.sub(r"[^a-zA-Z0-9_-]", "_", name)[:_LONGEST_NAME]) != name:
            numbered = (f"{stem[: _LONGEST_NAME - 4]}_{number}" for number in itertools.count(2))
            taken = {*names, *portable.values()}
            portable[name] = next(new for new in itertools.chain([stem], numbered) if new not in taken)
    return portable


def _turn_key(history: Sequence[Message]) -> str:
    """Names a history's last turn by the requests and calls up to it, which deleting reasoning leaves alone."""
    turns = [m["content"] if m["role"] == "user" else list(map(vars, calls_of(m))) for m in history]
    return hashlib.sha256(json.dumps(turns).encode()).hexdigest()


def _with_calls_in_text(message: Message) -> Message:
    rewritten = message | fallbacks.calls_as_text(message, hermes.write)
    rewritten.pop("tool_calls", None)
    return rewritten


def _with_reasoning(message: Message, form: str) -> Json:
    if not (reasoning := message.get("reasoning_content")):
        return {**message}
    if form == "fields":
        return {**message, "reasoning": reasoning}
    start, end = (THINK_OPEN, THINK_CLOSE) if form == "think" else ("<reasoning>", "</reasoning>")
    # Qwen3's template looks for a think block to strip only when the field is absent.
    return {
        **message,
        "content": f"{start}\n{reasoning}\n{end}\n\n{message['content']}",
        "reasoning_content": "",
    }


def _with_calls(action: Action, functions: Sequence[Any]) -> Action:
    try:
        calls = [read_call(function) for function in functions]
    except (ValueError, RecursionError):
        return dataclasses.replace(action, kind="malformed", calls=())
    calls += [call for call in action.calls if call not in calls]
    # With none, the server saw a call and could not read it.
    return dataclasses.replace(action, kind="call" if calls else "malformed", calls=tuple(calls))
