"""What every evaluation asks of a model, wherever it runs."""

import dataclasses
from collections.abc import Callable, Iterator, Sequence
from typing import Protocol

from hlt.chat.actions import Action
from hlt.chat.messages import Message, Tool
from hlt.errors import UserError
from hlt.settings import POSITIVE, POSITIVE_SHARE, check, setting


@dataclasses.dataclass(frozen=True)
class Sampling:
    max_new_tokens: int = setting(256, "the longest output", POSITIVE)
    temperature: float = setting(0.0, "0 is greedy")
    top_k: int = setting(0, "0 keeps every token")
    top_p: float = setting(1.0, "1 keeps every token", POSITIVE_SHARE)

    def __post_init__(self) -> None:
        check(self, vars(self))


@dataclasses.dataclass(frozen=True)
class Request:
    messages: Sequence[Message]
    tools: Sequence[Tool] = ()
    seed: int = 0  # with the prompt, decides a sampled response; the batch it runs in does not
    keep_reasoning: bool = False  # show earlier turns' `reasoning_content` even where the template strips it
    gold: Message | None = None  # never shown to the model; local weights rate it in the `Response`
    on_text: Callable[[str], None] | None = None  # is shown the raw text so far, by a policy that can


@dataclasses.dataclass(frozen=True)
class Response:
    action: Action | None  # None when there is an `error`, which is never a wrong answer
    output: str = ""  # the raw text
    prompt_tokens: int = 0
    completion_tokens: int = 0
    error: str = ""
    call_odds: float | None = None  # the log-odds that the output opens with a call
    follows_gold: bool | None = None  # once the gold's first token is given, greedy decoding writes the rest
    # How long a server took over it. For local weights, its share of its batch's time.
    seconds: float | None = dataclasses.field(default=None, compare=False)
    reasoning_tokens: int = 0  # those of the completion that a server kept hidden


class Policy(Protocol):
    def respond(
        self, requests: Sequence[Request], sampling: Sampling | None = None
    ) -> Iterator[tuple[int, Response]]:
        """Yields each request's index and response as soon as it is ready, in any order."""

    def fits(self, request: Request) -> bool:
        """False if the prompt is known to be too long, so that a caller can skip it and all it is paired with."""
        return True

    def act(self, messages: Sequence[Message], tools: Sequence[Tool] = ()) -> Action:
        """The model's next action in one conversation."""
        [(_, response)] = self.respond([Request(messages, tools)])
        if response.action is None:
            raise UserError(response.error)
        return response.action
