"""A model behind an OpenAI-compatible server."""

import dataclasses
import re
import threading
import time
from collections.abc import Iterator, Sequence
from multiprocessing.pool import ThreadPool
from typing import Any
from urllib.parse import urlsplit

from hlt import console
from hlt.chat.actions import Action, parse_action
from hlt.chat.messages import Call, assistant, number_calls, result, to_json, tool, user
from hlt.errors import UserError
from hlt.policy import keys
from hlt.policy.dialect import CALLS_AS_TEXT, REASONING_FORMS, Dialect, suspected_quirk
from hlt.policy.protocol import Policy, Request, Response, Sampling
from hlt.policy.settings import ModelSettings

# A little more than the tokens of a text: short words, digits, pairs of marks, and characters of other scripts.
_TOKEN = re.compile(r"[A-Za-z]{1,8}|\w|[^\w\s]{1,2}")
_UNPARSED = re.compile(r"Failed to parse input at pos \d+: (.+)", re.S)
_REFUSED = re.compile(r"gave HTTP (400|413|422)")
_TURN_TOKENS = 8  # that a template adds to each
_SHORTEST_CUT = 1000  # no server cuts a prompt of fewer tokens
_FILLER_WORDS = 40  # in a probe of what reaches the prompt
_FILLER = "time " * _FILLER_WORDS
_FIXES = dict.fromkeys((401, 403), "Check the key, and name its variable in model.api_key_env.")
_FIXES[404] = "Check model.source, and model.endpoint, which usually ends in /v1."
_LOCAL = ("localhost", "127.0.0.1", "::1", "0.0.0.0")
_BRIEF = Sampling(16)  # for a request that is sent only for its count of prompt tokens
_CUT = (
    "an answer to only a part of the prompt, as it cuts long ones without an error. "
    "Raise its context length; for Ollama, set OLLAMA_CONTEXT_LENGTH"
)


class EndpointPolicy(Policy):
    def __init__(self, model: ModelSettings, sampling: Sampling, relays: bool = False) -> None:
        """One that `relays` passes answers on to a client, and so leaves their text as it is."""
        import openai

        keys.check(model.endpoint, model.api_key_env)
        self.model, self.sampling = model, sampling
        self._key = keys.key_for(model.endpoint, model.api_key_env)
        headers: dict[str, Any] = dict.fromkeys(keys.withheld_headers(model.endpoint), openai.Omit())
        self._client = openai.OpenAI(
            base_url=model.endpoint.rstrip("/").removesuffix("/chat/completions"),
            api_key=self._key or "none",
            default_headers=headers | {"Authorization": f"Bearer {self._key or 'none'}"},
            max_retries=model.retries,
            timeout=model.timeout,
            # A proxy that the environment names would be sent the text that is meant for this machine.
            http_client=openai.DefaultHttpxClient(trust_env=urlsplit(model.endpoint).hostname not in _LOCAL),
        )
        self._has_answered = False
        self._dialect = Dialect(model.source, model.thinking, relays)
        self._read_whole = 0  # the most tokens that the server is known to read
        self._found_limit = False
        self._forms: dict[bool, str] = {}
        self._calls_checked = False
        self._probing = threading.Lock()

    def respond(
        self, requests: Sequence[Request], sampling: Sampling | None = None
    ) -> Iterator[tuple[int, Response]]:
        def answer(index: int) -> tuple[int, Response]:
            request, sent_as_text = requests[index], CALLS_AS_TEXT in self._dialect.quirks
            filled = [message | {"content": message.get("content") or ""} for message in request.messages]
            request, start = dataclasses.replace(request, messages=filled), time.perf_counter()
            response = self._complete(request, sampling or self.sampling)
            response = dataclasses.replace(response, seconds=time.perf_counter() - start)
            has_calls = any(message.get("tool_calls") for message in request.messages)
            if has_calls and not sent_as_text and self._dialect.renders_template and self._drops_calls():
                return answer(index)
            return index, self._failure(_CUT) if self._is_cut(request, response.prompt_tokens) else response

        # Unlike an executor's, these threads do not hold up Ctrl-C while a request hangs.
        with ThreadPool(self.model.concurrency) as pool:
            yield from pool.imap_unordered(answer, range(len(requests)))

    def _complete(
        self, request: Request, sampling: Sampling = _BRIEF, form: str = "", on_trial: tuple[str, ...] = ()
    ) -> Response:
        """Quirks `on_trial` are kept only if they help, as a refusal may be about this request alone."""
        import openai

        forms = [form] * len(request.messages) if form else self._reasoning_forms(request)
        quirks = self._dialect.quirks.union(on_trial)
        body = self._dialect.body(request, forms, sampling, quirks)
        try:
            reply = self._client.chat.completions.with_raw_response.create(
                model=body.pop("model"), messages=body.pop("messages"), extra_body=body
            ).text
        except openai.APIStatusError as error:
            status, text = error.status_code, error.response.text
            # Groq refuses to pass on a broken call, which is still the model's mistake.
            if error.code == "tool_use_failed" and not self._dialect.relays:
                return Response(Action("malformed", text=self._redact(text)), self._redact(text))
            if status in (400, 422) and (quirk := suspected_quirk(text, request, quirks)):
                return self._complete(request, sampling, form, (*on_trial, quirk))
            if status == 500 and (output := _unparsed_output(error.body)):
                return Response(parse_action(self._redact(output), tools=request.tools), self._redact(output))
            shown = "" if status in (401, 403) else f": {text}"  # That text may quote part of the key.
            return self._failure(f"HTTP {status}{shown}", _FIXES.get(status, ""))
        except openai.APITimeoutError:
            return self._failure(f"no answer within model.timeout, {self.model.timeout:g} s")
        except openai.APIConnectionError as error:
            fix = "Start the server, or correct model.endpoint."
            return self._failure(f"no connection: {error.__cause__ or error}", fix)
        self._dialect.learn(on_trial)
        # A part of the path may also be a name that an answer needs.
        hidden_path = "" if self._dialect.relays else self.model.endpoint
        try:
            response = self._dialect.read(keys.redact(reply, hidden_path, self._key), request, quirks)
        except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
            return self._failure(f"a reply that is no finished chat completion: {reply}")
        self._has_answered = True
        return response

    def _failure(self, cause: str, fix: str = "") -> Response:
        """An error response. A fault with a known `fix` ends the run if the server has never answered."""
        # Even a short key is taken out of an error, which is no text of the model's.
        cause = self._redact(cause.replace(self._key, "[key]") if self._key else cause)
        cause = " ".join(cause.split())[:300].rstrip(".")
        message = f"{self._redact(self.model.endpoint)} gave {cause}. {fix}".strip()
        if fix and not self._has_answered:
            raise UserError(message)
        return Response(None, error=message)

    def _redact(self, text: str) -> str:
        return keys.redact(text, self.model.endpoint, self._key)

    def _is_cut(self, request: Request, reported: int) -> bool:
        """Ollama silently drops a long prompt's oldest turns or tokens, and counts the tokens that are left.

        So a prompt was cut if a few more words in its oldest turn do not raise the count.
        """
        texts = [message["content"] for message in request.messages]
        texts += [to_json(call["function"]) for m in request.messages for call in m.get("tool_calls", ())]
        texts += map(to_json, request.tools)
        estimate = sum(len(_TOKEN.findall(text)) + _TURN_TOKENS for text in texts)
        if max(estimate, reported) < _SHORTEST_CUT or not reported or self._dialect.renders_template:
            return False
        if self._dialect.is_hlt or self._reads_whole(2 * max(estimate, reported)):  # Tokenizers differ.
            return False
        messages = list(request.messages)
        oldest = next((i for i, message in enumerate(messages) if message["role"] != "system"), 0)
        messages[oldest] = messages[oldest] | {"content": f"time time time {messages[oldest]['content']}"}
        longer = self._complete(dataclasses.replace(request, messages=messages))
        return 0 < longer.prompt_tokens <= reported

    def _reads_whole(self, tokens: int) -> bool:
        """Asks with filler, twice as much each time, so that most prompts need no check of their own."""
        with self._probing:
            if tokens > self._read_whole and not self._found_limit:
                words = max(tokens, 2 * self._read_whole)
                exchange = [user(_FILLER * 2), assistant(_FILLER * 2)]
                filler = [*exchange * (words // (4 * _FILLER_WORDS) + 1), user("Thanks.")]
                probe = self._complete(Request(filler))
                if probe.error and not _REFUSED.search(probe.error):  # A passing failure shows no limit.
                    return False
                read = probe.prompt_tokens
                is_no_count = 0 < read < _FILLER_WORDS  # Some gateways report a constant.
                self._found_limit = read < words and not is_no_count
                self._read_whole = max(self._read_whole, read) if self._found_limit else words
            return tokens <= self._read_whole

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
                if self._dialect.is_hlt:
                    return self._forms.setdefault(earlier, "fields")
                filled = ((f, self._probe(earlier, reasoning=_FILLER, form=f)) for f in REASONING_FORMS)
                arriving = (f for f, tokens in filled if tokens >= bare + _FILLER_WORDS)
                form = next(arriving, None) if bare else None
                turns = "earlier turns" if earlier else "the current turn"
                if form is None:
                    console.warn(f"The server's token counts do not show that reasoning of {turns} arrives.")
                elif form != "fields":
                    console.warn(f"The server drops reasoning of {turns}, so it is sent as text.")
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
                    console.warn("The server drops the history's calls, so they are sent as text.")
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
        return self._complete(request, form=form).prompt_tokens


def _unparsed_output(error: object) -> str:
    """llama-server fails a request whose reply calls a tool that is not on offer, and quotes that reply.

    That is a mistake of the model. Left out as an error, it would flatter the score.
    """
    found = _UNPARSED.match(str(error.get("message")) if isinstance(error, dict) else "")
    return found[1] if found else ""
