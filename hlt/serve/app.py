"""The routes: who may ask, how much, and what each request is answered."""

import asyncio
import dataclasses
import functools
import hmac
import json
import random
import time
from collections import Counter
from collections.abc import AsyncIterator

from ml_collections import ConfigDict
from starlette import requests, responses
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.routing import Route

from hlt import common
from hlt.errors import UserError
from hlt.logs.check import check
from hlt.policy.protocol import Request, Response, Sampling
from hlt.serve import wire
from hlt.serve.checking import checked
from hlt.serve.settings import KEY_VARIABLE, LOOPBACK
from hlt.serve.wire import Json, Refusal
from hlt.serve.workers import Workers

MOST_BYTES = 4 * 2**20  # of a request's body
SECONDS_FOR_A_BODY = 30
_FAILED = Refusal(500, "The server failed. Its log says why.")


class Service:
    def __init__(self, config: ConfigDict, workers: Workers, key: str) -> None:
        self._config, self._workers, self._key = config, workers, key
        self._sampling, self._seeds = common.options(Sampling, config.sampling), random.Random(config.seed)
        self._check = functools.partial(
            check, failure_patterns=config.failure_patterns, read_only_tools=config.read_only_tools
        )
        self._in_progress, self._started = 0, int(time.time())
        self.counts = Counter(answered=0, errors=0, hung_up=0)
        routes = [
            Route("/v1/chat/completions", self._chat, methods=["POST"]),
            Route("/v1/models", self._models),
        ]
        errors = (Refusal, UserError, HTTPException, requests.ClientDisconnect, Exception)
        self.app = Starlette(routes=routes, exception_handlers=dict.fromkeys(errors, self._error))

    async def _models(self, http: requests.Request) -> responses.Response:
        self._admit(http)
        model = {
            "id": self._config.model.source,
            "object": "model",
            "created": self._started,
            "owned_by": "hlt",
        }
        return _json({"object": "list", "data": [model]})

    async def _chat(self, http: requests.Request) -> responses.Response:
        self._admit(http)
        if self._in_progress >= self._config.max_requests:
            raise Refusal(429, f"{self._in_progress} requests are in progress, which is max_requests.")
        self._in_progress += 1
        texts: asyncio.Queue[str] = asyncio.Queue()  # the content so far, and "" once the answer is ready
        try:
            body = wire.read_body(await _read(http), self._config.model.thinking)
            answer = asyncio.create_task(self._answer(body, texts))
            answer.add_done_callback(lambda _: texts.put_nowait(""))
            # Once the body is read, the only message left to receive is that the client has hung up.
            first, hang_up = asyncio.create_task(texts.get()), asyncio.ensure_future(http.receive())
            done, _ = await asyncio.wait([first, hang_up], return_when=asyncio.FIRST_COMPLETED)
            hang_up.cancel()
            if first not in done:
                answer.cancel()
                raise requests.ClientDisconnect
        except asyncio.CancelledError:
            raise Refusal(503, "The server was stopped.") from None
        finally:
            self._in_progress -= 1
        heading = wire.heading(self._config.model.source)
        if not first.result():
            whole = heading | answer.result()  # An error that comes before any text has its own status.
            if not body.stream:
                return _json(whole)
        events = _events(wire.Events(heading), first.result(), texts, answer, body)
        return responses.StreamingResponse(events, media_type="text/event-stream")

    async def _answer(self, body: wire.Body, texts: asyncio.Queue[str]) -> Json:
        async def ask(request: Request) -> Response:
            response = await self._workers.ask(request, body.sampling(self._sampling))
            return body.trimmed(response, request.tools)

        def on_text(output: str) -> None:
            if (text := wire.settled(output)) and not loop.is_closed():
                loop.call_soon_threadsafe(texts.put_nowait, text)

        request, loop = body.request(self._seeds.getrandbits(31)), asyncio.get_running_loop()
        if self._config.check:
            # As they were sent: the request has lost marks such as `is_error`, and may offer no tools.
            check = functools.partial(self._check, body.messages, body.tools)
            response, notes = await checked(request, ask, check)
            self.counts.update(flagged=int(bool(notes["retry"])), still_flagged=int(bool(notes["findings"])))
            whole = wire.completion(response) | {"hlt": notes}
        else:
            is_live = body.stream and not body.stop
            whole = wire.completion(
                await ask(dataclasses.replace(request, on_text=on_text if is_live else None))
            )
        self.counts["answered"] += 1
        return whole

    def _admit(self, http: requests.Request) -> None:
        if self._key:
            scheme, _, given = http.headers.get("authorization", "").partition(" ")
            if scheme.lower() != "bearer" or not hmac.compare_digest(given.encode(), self._key.encode()):
                raise Refusal(401, "The key is missing or wrong.", code="invalid_api_key")
        elif "origin" in http.headers or http.url.hostname not in (LOOPBACK, "localhost"):
            # Any web page can make its browser post to this machine, and so spend an endpoint's key.
            raise Refusal(403, f"A web page, or another host name, needs a key. Set ${KEY_VARIABLE}.")

    async def _error(self, http: requests.Request, error: Exception) -> responses.Response:
        self.counts["hung_up" if isinstance(error, requests.ClientDisconnect) else "errors"] += 1
        if isinstance(error, UserError):
            error = Refusal(400, str(error))
        elif isinstance(error, HTTPException):
            error = Refusal(error.status_code, "There are only POST /v1/chat/completions and GET /v1/models.")
        refusal = error if isinstance(error, Refusal) else _FAILED
        return _json(refusal.body, refusal.status)


async def _events(
    events: wire.Events, text: str, texts: asyncio.Queue[str], answer: asyncio.Task[Json], body: wire.Body
) -> AsyncIterator[str]:
    while text:
        yield events.text(text)
        text = await texts.get()
    if error := answer.exception():
        yield wire.event(_FAILED.body)
        raise error
    yield events.rest(answer.result(), bool((body.stream_options or {}).get("include_usage")))


async def _read(http: requests.Request) -> bytes:
    data = bytearray()
    try:
        async with asyncio.timeout(SECONDS_FOR_A_BODY):
            async for part in http.stream():
                data += part
                if len(data) > MOST_BYTES:
                    raise Refusal(413, f"The body is over {MOST_BYTES:,} bytes.")
    except TimeoutError:
        raise Refusal(408, f"The body did not arrive within {SECONDS_FOR_A_BODY} s.") from None
    return bytes(data)


def _json(value: Json, status: int = 200) -> responses.Response:
    """In ASCII, because a model may write half of a surrogate pair, which UTF-8 cannot hold."""
    return responses.Response(json.dumps(value), status, media_type="application/json")
