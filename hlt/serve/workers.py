"""Threads that put the waiting requests to a policy."""

import asyncio
import re
import threading
from concurrent.futures import Future
from typing import NamedTuple

from hlt.errors import UserError
from hlt.policy.protocol import Policy, Request, Response, Sampling
from hlt.policy.settings import ModelSettings
from hlt.serve.wire import Refusal

# An endpoint's refusals that the client can act on. Any other failure there is a bad gateway.
_PASSED_ON = re.compile(r"\S+ gave HTTP (400|413|422|429)\b")


class _Ticket(NamedTuple):
    request: Request
    sampling: Sampling
    future: Future[Response]


class Workers:
    """For local weights, one thread takes a batch that has the oldest request's sampling. An endpoint has many."""

    def __init__(self, policy: Policy, model: ModelSettings) -> None:
        self._policy, self._is_local = policy, not model.endpoint
        threads, self._batch_size = (1, model.batch_size) if self._is_local else (model.concurrency, 1)
        self._waiting: list[_Ticket] = []
        self._changed, self._closed = threading.Condition(), False
        self._threads = [threading.Thread(target=self._work, daemon=True) for _ in range(threads)]
        for thread in self._threads:
            thread.start()

    async def ask(self, request: Request, sampling: Sampling) -> Response:
        """A response that has an action. A request that is cancelled while it waits is never run."""
        ticket = _Ticket(request, sampling, Future())
        with self._changed:
            self._waiting.append(ticket)
            self._changed.notify()
        try:
            response = await asyncio.wrap_future(ticket.future)
        finally:
            with self._changed:
                self._waiting = [other for other in self._waiting if other is not ticket]
        if response.action is None:
            status = _PASSED_ON.match(response.error)
            raise Refusal(int(status[1]) if status else 502, response.error)
        return response

    def close(self) -> None:
        with self._changed:
            self._closed = True
            self._changed.notify_all()
        for thread in self._threads if self._is_local else ():  # JAX aborts if Python exits under a batch.
            thread.join()

    def _work(self) -> None:
        while taken := self._take():
            self._run([t for t in taken if t.future.set_running_or_notify_cancel() and self._is_fit(t)])

    def _run(self, tickets: list[_Ticket]) -> None:
        if not tickets:
            return
        try:
            for index, response in self._policy.respond([t.request for t in tickets], tickets[0].sampling):
                tickets[index].future.set_result(response)
        except Exception as error:  # The thread must outlive any one batch.
            for ticket in (ticket for ticket in tickets if not ticket.future.done()):
                if len(tickets) > 1:  # Another request may be at fault.
                    self._run([ticket])
                else:
                    is_upstream = isinstance(error, UserError) and not self._is_local
                    ticket.future.set_exception(Refusal(502, str(error)) if is_upstream else error)

    def _take(self) -> list[_Ticket]:
        with self._changed:
            self._changed.wait_for(lambda: self._waiting or self._closed)
            if self._closed:
                return []
            oldest, *rest = self._waiting
            taken, self._waiting = [oldest], []
            for ticket in rest:
                joins = len(taken) < self._batch_size and ticket.sampling == oldest.sampling
                (taken if joins else self._waiting).append(ticket)
            return taken

    def _is_fit(self, ticket: _Ticket) -> bool:
        """Renders a prompt alone, so that a bad one fails no other request of its batch."""
        try:
            if self._policy.fits(ticket.request):
                return True
            text = "The prompt is longer than model.max_prompt_tokens, or than the model's context."
            ticket.future.set_exception(Refusal(400, text, "messages", "context_length_exceeded"))
        except Exception as error:
            ticket.future.set_exception(error)
        return False
