"""A model behind an OpenAI-compatible server."""

import dataclasses
import json
import os
import re
import threading
from collections.abc import Iterator, Sequence
from multiprocessing.pool import ThreadPool
from urllib.parse import urlsplit

from hlt import console
from hlt.chat.actions import parse_action
from hlt.chat.messages import Call, assistant, number_calls, result, to_json, tool, user
from hlt.errors import UserError
from hlt.policy.dialect import CALLS_AS_TEXT, REASONING_FORMS, Dialect
from hlt.policy.protocol import Policy, Request, Response, Sampling

# A little more than the tokens of a text: short words, digits, pairs of marks, and characters of other scripts.
_TOKEN = re.compile(r"[A-Za-z]{1,8}|\w|[^\w\s]{1,2}")
_UNPARSED = re.compile(r"Failed to parse input at pos \d+: (.+)", re.S)
_TURN_TOKENS = 8  # that a template adds to each
_SHORTEST_CUT = 1000  # no server cuts a prompt to fewer tokens
_FILLER_WORDS = 40  # in a probe of what reaches the prompt
_FILLER = "time " * _FILLER_WORDS
_SHORTEST_SECRET = 16  # a shorter key is a placeholder such as "EMPTY", which a model may well write


@dataclasses.dataclass(frozen=True)
class Endpoint:
    endpoint: str  # the base URL
    source: str  # the server's name for the model
    api_key_env: str = "OPENAI_API_KEY"
    thinking: bool = False
    concurrency: int = 8
    retries: int = 3
    timeout: float = 300.0

    def __post_init__(self) -> None:
        # Neither value is quoted: either may be a key that was put in the wrong place.
        if not _is_plain_url(self.endpoint):
            raise UserError(
                "model.endpoint must be a base URL such as http://127.0.0.1:8000/v1, with no password or "
                "query. Put a key in the environment variable that model.api_key_env names."
            )
        if not self.api_key_env.isidentifier():
            raise UserError(
                "model.api_key_env must be the name of an environment variable, not the key itself."
            )
        if self.concurrency < 1 or self.retries < 0 or self.timeout <= 0:
            raise UserError("Use model.concurrency >= 1, model.retries >= 0 and model.timeout > 0.")


class EndpointPolicy(Policy):
    def __init__(self, endpoint: Endpoint, sampling: Sampling) -> None:
        import openai

        self.endpoint, self.sampling = endpoint, sampling
        self._key = os.environ.get(endpoint.api_key_env, "").strip()
        if not (self._key.isascii() and self._key.isprintable()):
            raise UserError(f"${endpoint.api_key_env} holds characters that no key has. Set it again.")
        self._client = openai.OpenAI(
            base_url=endpoint.endpoint.rstrip("/").removesuffix("/chat/completions"),
            api_key=self._key or "none",
            max_retries=endpoint.retries,
            timeout=endpoint.timeout,
        )
        self._has_answered = False
        self._dialect = Dialect(endpoint.source, endpoint.thinking)
        self._context = 0  # the most tokens that the server is known to read
        self._cuts_prompts = False  # beyond `_context`, without an error
        self._forms: dict[bool, str] = {}
        self._calls_checked = False
        self._probing = threading.Lock()

    def respond(
        self, requests: Sequence[Request], sampling: Sampling | None = None
    ) -> Iterator[tuple[int, Response]]:
        def answer(index: int) -> tuple[int, Response]:
            request, sent_as_text = requests[index], CALLS_AS_TEXT in self._dialect.quirks
            response = self._complete(request, self._reasoning_forms(request), sampling or self.sampling)
            has_calls = any(message.get("tool_calls") for message in request.messages)
            if has_calls and not sent_as_text and self._dialect.renders_template and self._drops_calls():
                return answer(index)
            if self._may_be_cut(request, response.prompt_tokens):
                error = (
                    f"{self.endpoint.endpoint} cuts long prompts to about {self._context} tokens without an error, "
                    "and this one seems longer. Raise its context length; for Ollama, set OLLAMA_CONTEXT_LENGTH."
                )
                return index, Response(None, prompt_tokens=response.prompt_tokens, error=error)
            return index, response

        # Unlike an executor's, these threads do not hold up Ctrl-C while a request hangs.
        with ThreadPool(self.endpoint.concurrency) as pool:
            yield from pool.imap_unordered(answer, range(len(requests)))

    def _complete(self, request: Request, forms: Sequence[str], sampling: Sampling) -> Response:
        import openai

        quirks = self._dialect.quirks
        body = self._dialect.body(request, forms, sampling, quirks)
        try:
            reply = self._client.chat.completions.with_raw_response.create(
                model=body.pop("model"), messages=body.pop("messages"), extra_body=body
            ).text
        except openai.APIStatusError as error:
            status, text = error.status_code, error.response.text
            if status in (400, 422) and self._dialect.learn(text, request, quirks):
                return self._complete(request, forms, sampling)
            if status == 500 and (output := _unparsed_output(error.body)):
                return Response(parse_action(self._redact(output), tools=request.tools), self._redact(output))
            if status in (401, 403):  # the text may quote part of the key
                return self._failure(f"HTTP {status}", f"Check the key in ${self.endpoint.api_key_env}.")
            fix = (
                "Check model.source, and model.endpoint, which usually ends in /v1." if status == 404 else ""
            )
            return self._failure(f"HTTP {status}: {text}", fix)
        except openai.APITimeoutError:
            return self._failure(f"no answer within model.timeout, {self.endpoint.timeout:g} s")
        except openai.APIConnectionError as error:
            fix = "Start the server, or correct model.endpoint."
            return self._failure(f"no connection: {error.__cause__ or error}", fix)
        try:
            text = self._redact(reply) if len(self._key) >= _SHORTEST_SECRET else reply
            response = self._dialect.read(text, request, quirks)
        except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
            return self._failure(f"a reply that is no finished chat completion: {reply}")
        self._has_answered = True
        return response

    def _failure(self, cause: str, fix: str = "") -> Response:
        """An error response. A fault with a known `fix` ends the run if the server has never answered."""
        cause = " ".join(self._redact(cause).split())[:300].rstrip(".")
        message = f"{self.endpoint.endpoint} gave {cause}. {fix}".strip()
        if fix and not self._has_answered:
            raise UserError(message)
        return Response(None, error=message)

    def _redact(self, text: str) -> str:
        for spelling in (self._key, json.dumps(self._key)[1:-1], self._key.replace("/", r"\/")):
            text = text.replace(spelling, "[key]") if spelling else text
        return text

    def _may_be_cut(self, request: Request, reported: int) -> bool:
        """Ollama shortens a long prompt silently, and counts the tokens that are left.

        When a prompt may be longer than any that has been read whole, a request of filler finds out if it fits.
        """
        if reported < _SHORTEST_CUT or self._dialect.renders_template:
            return False
        texts = [message["content"] for message in request.messages]
        texts += [to_json(call["function"]) for m in request.messages for call in m.get("tool_calls", ())]
        texts += map(to_json, request.tools)
        estimate = sum(len(_TOKEN.findall(text)) + _TURN_TOKENS for text in texts)
        with self._probing:
            if estimate > self._context and not self._cuts_prompts:
                words = max(estimate, 2 * self._context)
                read = self._complete(
                    Request([user("time " * words)]), ["fields"], Sampling(16)
                ).prompt_tokens
                self._cuts_prompts = 0 < read < words  # a server that refuses the filler cuts nothing
                self._context = read or words
            return self._cuts_prompts and reported <= self._context < estimate

    def _reasoning_forms(self, request: Request) -> list[str]:
        """For each message, how to send its reasoning. That of the current turn must always arrive."""
        turn = max((i for i, message in enumerate(request.messages) if message["role"] == "user"), default=0)
        return [
            self._form_that_arrives(earlier=i < turn)
            if message.get("reasoning_content") and (i > turn or request.keep_reasoning)
            else "fields"
            for i, message in enumerate(request.messages)
        ]

    def _form_that_arrives(self, earlier: bool) -> str:
        """Servers and templates drop reasoning silently, so this finds a form that lengthens the prompt."""
        with self._probing:
            if earlier not in self._forms:
                bare = self._probe(earlier)
                filled = ((f, self._probe(earlier, reasoning=_FILLER, form=f)) for f in REASONING_FORMS)
                arriving = (f for f, tokens in filled if tokens >= bare + _FILLER_WORDS)
                form = next(arriving, None) if bare else None
                turns = "earlier turns" if earlier else "the current turn"
                if form is None:
                    console.warn(f"The server's token counts do not show that reasoning of {turns} arrives.")
                elif form != "fields":
                    console.warn(
                        f"The server drops reasoning of {turns}, so it is sent in the message's text."
                    )
                self._forms[earlier] = form or "fields"
            return self._forms[earlier]

    def _drops_calls(self) -> bool:
        """Some templates, such as SmolLM3's, drop the history's calls. From then on they are sent as text."""
        with self._probing:
            if not self._calls_checked:
                bare, filled = self._probe(), self._probe(argument=_FILLER)
                self._calls_checked = bool(bare and filled)  # A probe that fails counts no tokens.
                if 0 < bare == filled:
                    self._dialect.quirks |= {CALLS_AS_TEXT}
                    console.warn(
                        "The server drops the history's calls, so they are sent in the message's text."
                    )
            return CALLS_AS_TEXT in self._dialect.quirks

    def _probe(
        self, earlier: bool = False, *, reasoning: str = "", form: str = "fields", argument: str = ""
    ) -> int:
        """The prompt tokens of a short conversation with one call, in the current turn or an `earlier` one."""
        call = Call("clock", {"place": f"Rome {argument}"})
        messages = [user("What time is it?"), assistant("", [call], reasoning), result("noon")]
        messages += [assistant("Noon."), user("Thanks.")] if earlier else []
        schema = {"type": "object", "properties": {"place": {"type": "string"}}}
        request = Request(number_calls(messages), [tool("clock", "Tells the time.", schema)])
        return self._complete(request, [form] * len(messages), Sampling(16)).prompt_tokens


def _unparsed_output(error: object) -> str:
    """llama-server fails a request whose reply calls a tool that is not on offer, and quotes that reply.

    That is a mistake of the model. Left out as an error, it would flatter the score.
    """
    found = _UNPARSED.match(str(error.get("message")) if isinstance(error, dict) else "")
    return found[1] if found else ""


def _is_plain_url(url: str) -> bool:
    try:
        parts = urlsplit(url)
        has_address = parts.scheme in ("http", "https") and bool(parts.hostname) and parts.port != 0
    except ValueError:
        return False
    return has_address and url.isprintable() and not re.search(r"[@?#\s]", url)
