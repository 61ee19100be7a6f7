"""Plays BFCL's multi-turn tasks side by side, each in a world of its own, for BFCL's checker to judge."""

import collections
import dataclasses
import math
from collections.abc import Generator, Iterator, Mapping, Sequence

from hlt.chat.messages import Call, Message, assistant, number_calls, result, without_reasoning
from hlt.policy.protocol import Policy, Request, Response
from hlt.reasoning.settings import DOSES, Rules
from hlt.runtime.files import Record
from hlt.suites import bfcl_backend, loop
from hlt.suites.bfcl import Task


@dataclasses.dataclass(frozen=True)
class Episode:
    task: Task
    arm: str
    seed: int = 0
    planted: Mapping[int, list[Message]] = dataclasses.field(default_factory=dict)  # before a turn's request
    intervention: str = ""  # the one that wrote `planted`

    @property
    def pair(self) -> str:
        """Shared by the episodes that differ only in their arm."""
        return f"{self.task.id}/{self.seed}"

    @property
    def key(self) -> str:
        return f"{self.pair}/{self.arm}"


@dataclasses.dataclass(frozen=True)
class Playthrough:
    """How an episode went."""

    success: bool | None = None
    outcome: str = "error"  # passed, step_limit, too_long, error, or the checker's type of failure
    error: str = ""
    calls: Sequence[Sequence[Record]] = ()  # by turn
    steps: Sequence[Record] = ()
    messages: Sequence[Message] = ()


# Yields requests and is sent their responses, or None for a prompt that is too long.
Play = Generator[Request, Response | None, Playthrough]


class _OneStep(loop.Solver):
    patience = 0  # Failures are counted by episode, not by step.


class Player(loop.Solver):
    """Takes episodes as its requests.

    A pair's arms step together. Until their prompts differ they are one request to the model, so the arms
    cost less, and whatever differs between them comes from the intervention.
    """

    def __init__(self, rules: Rules, arms: int = 1) -> None:
        self.rules, self.patience = rules, arms * loop.Solver.patience

    def solve(self, policy: Policy, requests: Sequence[Episode]) -> Iterator[tuple[int, Playthrough]]:
        pairs = collections.defaultdict(list)
        # Tasks with the same tools are played together, because their prompts start alike.
        order = [(episode.task.backends, episode.task.category, episode.pair) for episode in requests]
        for index in sorted(range(len(requests)), key=order.__getitem__):
            pairs[requests[index].pair].append(index)
        waiting = collections.deque(pairs.values())
        live: dict[int, Play] = {}
        steps: dict[str, Request] = {}
        while waiting or live:
            while waiting and len({requests[index].pair for index in live}) < self.rules.parallel:
                for index in waiting.popleft():
                    live[index] = _play(requests[index], self.rules)
                    steps[requests[index].key] = next(live[index])
            alone = {key: key for key in steps}
            responses = loop.predict(policy, steps, None, "Next step", pairs=alone, solver=_OneStep())
            for index, play in list(live.items()):
                key = requests[index].key
                try:
                    steps[key] = play.send(responses.get(key))
                except StopIteration as end:
                    del live[index], steps[key]
                    yield index, end.value

    def fits(self, policy: Policy, request: Episode) -> bool:
        return True  # A prompt grows during play, so its length is only known then.

    def digest(self, request: Episode) -> str:
        return ""

    def read(self, line: Record) -> Playthrough | None:
        return None if line.get("outcome") == "too_long" else Playthrough(**loop.fields_of(Playthrough, line))


def visible(turns: Sequence[Sequence[Message]], deleted_turns: int) -> list[Message]:
    """The history less the reasoning of its first `deleted_turns` turns. The current turn's always stays."""
    cut = min(deleted_turns, len(turns) - 1)
    bare = [without_reasoning(message) for turn in turns[:cut] for message in turn]
    return number_calls(bare + [message for turn in turns[cut:] for message in turn])


def _play(episode: Episode, rules: Rules) -> Play:
    task, backend = episode.task, bfcl_backend.Backend(episode.task)
    deleted_turns = math.floor(DOSES.get(episode.arm, 0) * len(task.turns) + 0.5)
    turns: list[list[Message]] = []
    calls: list[list[Call]] = []
    steps: list[Record] = []

    def record(outcome: str, success: bool | None, error: str = "") -> Playthrough:
        made = [[dataclasses.asdict(call) for call in turn] for turn in calls]
        return Playthrough(success, outcome, error, made, steps, visible(turns, 0))

    for number, turn in enumerate(task.turns):
        turns.append([*episode.planted.get(number, ()), turn.request])
        calls.append([])
        for _ in range(rules.max_steps + 1):
            messages = visible(turns, deleted_turns)
            response = yield Request(messages, turn.tools, episode.seed, keep_reasoning=True)
            if response is None:
                return record("too_long", None)
            if (action := response.action) is None:
                return record("error", None, response.error)
            steps.append(
                {
                    "turn": number,
                    "kind": action.kind,
                    "messages": len(messages),
                    "reasoning_deleted": messages != visible(turns, 0),
                    "prompt_tokens": response.prompt_tokens,
                    "completion_tokens": response.completion_tokens,
                }
            )
            turns[-1].append(assistant(action.text, action.calls, action.reasoning))
            if not action.calls:  # A reply ends the turn. As in BFCL, so does a broken call.
                break
            turns[-1] += [result(backend.execute(call)) for call in action.calls]
            calls[-1] += action.calls
        else:
            if number + 1 < len(task.turns):  # BFCL still checks a task that was cut off in its last turn
                return record("step_limit", False)
        if rules.stop_early and bfcl_backend.check(task, calls):
            break
    failure = bfcl_backend.check(task, calls)
    return record(failure or "passed", not failure)
