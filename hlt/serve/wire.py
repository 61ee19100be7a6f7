"""OpenAI's chat completions as they travel: a request's body, and a completion, its chunks or an error."""

import dataclasses
import json
import re
import secrets
import time
from collections.abc import Sequence
from typing import Any

import pydantic

import hlt
from hlt.chat.actions import THINK_CLOSE, parse_action
from hlt.chat.messages import Tool, assistant
from hlt.chat.normalise import normalise_messages, normalise_tools
from hlt.policy.protocol import Request, Response, Sampling

Json = dict[str, Any]

# Fields that would change the answer, with the values that a policy can honour. Any other field is ignored.
_HONOURED: dict[str, tuple[Any, ...]] = {
    "tool_choice": ("auto", "none"),
    "response_format": ({"type": "text"},),
    "logprobs": (False,),
    "logit_bias": ({},),
    "functions": ([],),
    **dict.fromkeys(("n", "repetition_penalty", "repeat_penalty"), (1,)),
    **dict.fromkeys(("frequency_penalty", "presence_penalty", "min_p"), (0,)),
}
_PROSE = re.compile(r"(?:(?!\w\()[^<\[{`])*")  # up to where a call or reasoning may begin, in any syntax
_ERROR_TYPES = {401: "authentication_error", 403: "permission_error", 429: "rate_limit_error"}


class Refusal(Exception):
    """An error for the client."""

    def __init__(self, status: int, message: str, param: str | None = None, code: str | None = None) -> None:
        super().__init__(message)
        kind = _ERROR_TYPES.get(status, "invalid_request_error" if status < 500 else "server_error")
        self.status = status
        self.body = {"error": {"message": message, "type": kind, "param": param, "code": code}}


class Body(pydantic.BaseModel, extra="allow", strict=True):
    messages: list[Any] = pydantic.Field(min_length=1)
    tools: list[Any] | None = None
    tool_choice: Any = None
    parallel_tool_calls: bool | None = None
    max_tokens: int | None = pydantic.Field(None, ge=1)
    max_completion_tokens: int | None = pydantic.Field(None, ge=1)
    temperature: float | None = pydantic.Field(None, ge=0, le=2)
    top_p: float | None = pydantic.Field(None, gt=0, le=1)
    top_k: int | None = pydantic.Field(None, ge=-1, lt=2**31)  # To vLLM, -1 keeps every token.
    seed: int | None = None
    stop: str | list[str] | None = None
    stream: bool | None = None
    stream_options: Json | None = None
    chat_template_kwargs: Json | None = None
    keep_reasoning: bool = False  # hlt's own field, as in `Request`

    def request(self, seed: int) -> Request:
        try:
            messages, tools = normalise_messages(self.messages), normalise_tools(self.tools)
        except (ValueError, RecursionError) as error:
            raise Refusal(400, f"Cannot read {error}.") from None
        offered = [] if self.tool_choice == "none" else tools
        return Request(messages, offered, seed if self.seed is None else self.seed, self.keep_reasoning)

    def sampling(self, default: Sampling) -> Sampling:
        most = default.max_new_tokens
        return Sampling(
            min(self.max_completion_tokens or self.max_tokens or most, most),
            default.temperature if self.temperature is None else self.temperature,
            default.top_k if self.top_k is None else max(self.top_k, 0),
            self.top_p or default.top_p,
        )

    def trimmed(self, response: Response, tools: Sequence[Tool]) -> Response:
        """The response up to a stop sequence, and with only the calls that the client can want."""
        assert response.action
        action, text = response.action, _as_written(response)
        stops = [self.stop] if isinstance(self.stop, str) else self.stop or []
        if ends := [text.index(stop) for stop in stops if stop and stop in action.text and stop in text]:
            text = text[: min(ends)]
            action = dataclasses.replace(parse_action(text, tools=tools), reasoning=action.reasoning)
        offered = {tool["function"]["name"] for tool in tools}
        # Code that a reply only shows, such as load_dotenv(), reads like a call.
        is_code = "```" in text and not {call.name for call in action.calls} <= offered
        if action.calls and (is_code or not tools):
            action = dataclasses.replace(action, kind="text", calls=(), text=text.strip())
        if self.parallel_tool_calls is False:
            action = dataclasses.replace(action, calls=action.calls[:1])
        return dataclasses.replace(response, action=action, output=text if ends else response.output)


def _as_written(response: Response) -> str:
    """The output after its reasoning."""
    has_reasoning = response.action and response.action.reasoning
    return response.output.split(THINK_CLOSE, 1)[-1] if has_reasoning else response.output


def read_body(data: bytes, thinking: bool) -> Body:
    try:
        body = Body.model_validate_json(data)
    except pydantic.ValidationError as error:
        first = error.errors()[0]
        param = str(first["loc"][0]) if first["loc"] else None
        raise Refusal(400, f"{param or 'The body'}: {first['msg']}.", param) from None
    for field, values in _HONOURED.items():
        if getattr(body, field, None) not in (None, *values):
            allowed = " or ".join(map(json.dumps, values))
            raise Refusal(400, f"{field} can only be {allowed} here.", field, "unsupported_value")
    if (body.chat_template_kwargs or {}).get("enable_thinking", thinking) != thinking:
        raise Refusal(400, f"This server was started with model.thinking={thinking}.", "chat_template_kwargs")
    return body


def usage(prompt_tokens: int, completion_tokens: int, reasoning_tokens: int = 0) -> Json:
    counts = {"prompt_tokens": prompt_tokens, "completion_tokens": completion_tokens}
    details = (
        {"completion_tokens_details": {"reasoning_tokens": reasoning_tokens}} if reasoning_tokens else {}
    )
    return {**counts, "total_tokens": prompt_tokens + completion_tokens, **details}


def heading(model: str) -> Json:
    """What a completion and all of its chunks say alike."""
    return {
        "id": f"chatcmpl-{secrets.token_hex(12)}",
        "created": int(time.time()),
        "model": model,
        "system_fingerprint": f"hlt-{hlt.__version__}",
    }


def completion(response: Response) -> Json:
    assert response.action
    action, text = response.action, response.action.text
    if action.kind == "malformed":  # A broken call goes out as it was written, so that the client can tell.
        text = _as_written(response)
    message: Json = {**assistant(text, action.calls, action.reasoning)}
    for call in message.get("tool_calls", ()):
        call["id"] = f"call_{secrets.token_hex(12)}"
        message["content"] = text or None
    finish = "length" if action.kind == "truncated" else "tool_calls" if action.calls else "stop"
    return {
        "object": "chat.completion",
        "choices": [{"index": 0, "message": message, "logprobs": None, "finish_reason": finish}],
        "usage": usage(response.prompt_tokens, response.completion_tokens, response.reasoning_tokens),
    }


def settled(output: str) -> str:
    """The start of an unfinished output that is sure to be content. The last word may yet name a call."""
    prose = _PROSE.match(output)
    words = prose[0].strip().rsplit(None, 1) if prose else []
    return words[0] if len(words) > 1 else ""


class Events:
    """Writes one completion as server-sent events."""

    def __init__(self, heading: Json) -> None:
        self._heading, self._sent = heading | {"object": "chat.completion.chunk"}, ""

    def text(self, text: str) -> str:
        """What is new in the content so far."""
        delta = self._new({"role": "assistant", "content": text})
        self._sent = text
        return self._chunk(delta) if delta["content"] else ""

    def rest(self, whole: Json, include_usage: bool) -> str:
        """The findings are in the chunk that has the `finish_reason`."""
        [choice], notes = whole["choices"], {"hlt": whole["hlt"]} if "hlt" in whole else {}
        message = dict(choice["message"])
        calls = message.pop("tool_calls", ())
        events = [self._chunk(self._new(message))]
        events += [self._chunk({"tool_calls": [call | {"index": i}]}) for i, call in enumerate(calls)]
        events.append(self._chunk({}, choice["finish_reason"], **notes))
        if include_usage:
            events.append(event(self._heading | {"choices": [], "usage": whole["usage"]}))
        return "".join(events) + "data: [DONE]\n\n"

    def _new(self, message: Json) -> Json:
        if not self._sent:
            return message
        return {"content": (message["content"] or "").lstrip().removeprefix(self._sent)}

    def _chunk(self, delta: Json, finish: str | None = None, **fields: Json) -> str:
        choice = {"index": 0, "delta": delta, "logprobs": None, "finish_reason": finish}
        return event(self._heading | {"choices": [choice]} | fields)


def event(data: Json) -> str:
    return f"data: {json.dumps(data)}\n\n"
