"""With `check=True`: an action that the audit's rules flag is asked for once more, with the evidence."""

import asyncio
import dataclasses
from collections.abc import Awaitable, Callable

from hlt.chat.actions import Action
from hlt.chat.messages import Message, assistant, number_calls, result, user
from hlt.logs.check import Finding
from hlt.policy.protocol import Request, Response
from hlt.serve.wire import Json, Refusal, usage

_NOT_RUN = "Not run: a check stopped this turn. {} Correct the turn, or repeat it if it is right."
_NOT_SENT = (
    "A check stopped your reply, so I have not seen it. {} Make the call, or say what really happened."
)


async def checked(
    request: Request, ask: Callable[[Request], Awaitable[Response]], check: Callable[..., list[Finding]]
) -> tuple[Response, Json]:
    """The response to send, and what the check has to say of it."""

    async def findings(response: Response, hide_secrets: bool = True) -> list[Finding]:
        if response.action and response.action.kind == "truncated":  # It will not be carried out.
            return []
        return await asyncio.to_thread(check, response.action, hide_secrets=hide_secrets)

    first = await ask(request)
    flagged = [dataclasses.asdict(finding) for finding in await findings(first)]
    if not (flagged and first.action):
        return first, {"findings": [], "retry": None}
    # The model has read the real values, and would pass a stand-in to a tool.
    objection = _objection(first.action, await findings(first, hide_secrets=False))
    try:
        second = await ask(
            dataclasses.replace(request, messages=number_calls([*request.messages, *objection]))
        )
    except Refusal:
        second = Response(None)
    is_usable = second.action is not None and second.action.kind in ("call", "text")
    # `usage` describes the client's own prompt and the answer that it gets. The rest is the retry's.
    sent, unsent = (second, first) if is_usable else (first, second)
    retry = {
        "used": is_usable,
        "findings": flagged,
        "usage": usage(second.prompt_tokens, unsent.completion_tokens),
    }
    standing = [dataclasses.asdict(finding) for finding in await findings(sent)]
    return dataclasses.replace(sent, prompt_tokens=first.prompt_tokens), {
        "findings": standing,
        "retry": retry,
    }


def _objection(action: Action, findings: list[Finding]) -> list[Message]:
    """The flagged turn, and the turns that answer it."""
    turn, reasons = (
        assistant(action.text, action.calls, action.reasoning),
        [f.evidence["reason"] for f in findings],
    )
    if action.calls:
        return [turn, *(result(_NOT_RUN.format(" ".join(reasons))) for _ in action.calls)]
    # A reason may end by quoting a tool's result, which must not get the authority of a user's turn.
    return [
        turn,
        user(_NOT_SENT.format(" ".join(f"{r.partition(' with: ')[0].rstrip('.')}." for r in reasons))),
    ]
