"""Predicting: ask a policy for what is not stored yet, and store each answer as it arrives."""

import contextlib
import dataclasses
import functools
import hashlib
import json
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import Any

from etils import epath

from hlt import console
from hlt.chat.actions import Action
from hlt.chat.messages import Call
from hlt.errors import UserError
from hlt.policy.protocol import Policy, Request, Response, Sampling
from hlt.runtime import files
from hlt.runtime.files import Record

PREDICTIONS_FILE = "predictions.jsonl"


class LazyPolicy(Policy):
    """Opens the real policy on first use, so that a finished run is scored without loading a model."""

    def __init__(self, open_policy: Callable[[], Policy]) -> None:
        self._open = functools.cache(open_policy)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):  # Debuggers and `copy` ask for such names, and must not load a model.
            raise AttributeError(name)
        return getattr(self._open(), name)

    def respond(
        self, requests: Sequence[Request], sampling: Sampling | None = None
    ) -> Iterator[tuple[int, Response]]:
        return self._open().respond(requests, sampling)

    def fits(self, request: Request) -> bool:
        return self._open().fits(request)


class Solver:
    """How requests are put to a policy. This one takes a `Request` and gives a `Response`.

    A subclass may take any request, and give any dataclass that has an `error`.
    """

    patience = 16  # After this many new errors in a row the server is taken to be down. 0 never stops.

    def solve(self, policy: Policy, requests: Sequence[Any]) -> Iterator[tuple[int, Any]]:
        """Yields each request's index and response as soon as it is ready."""
        return policy.respond(requests)

    def fits(self, policy: Policy, request: Any) -> bool:
        return policy.fits(request)

    def digest(self, request: Any) -> str:
        """Equal for requests that must get the same response. If it is empty, only the key identifies one."""
        return prompt_digest(request)

    def read(self, line: Record) -> Any:
        """The response in a stored line, or None if its prompt was too long."""
        return None if line.get("skipped") else read_response(line)


NEXT_ACTION = Solver()


def line_of(key: str, prompt: str, response: Any, notes: Record) -> Record:
    """One line of predictions.jsonl. `prompt` is the request's digest, and a skipped request has no response."""
    fields = notes | dataclasses.asdict(response) if response else {"skipped": True}
    return {"key": key, **fields} | ({"prompt": prompt} if prompt else {})


def predict(
    policy: Policy | None,
    requests: Mapping[str, Any],
    path: epath.Path | None,
    description: str,
    *,
    pairs: Mapping[str, str] | None = None,
    notes: Callable[[str, Any], Record] = lambda key, response: {},
    solver: Solver = NEXT_ACTION,
) -> dict[str, Any]:
    """The response to each request, by key. Equal requests are asked once.

    Args:
      policy: None asks nothing, and what is not stored comes back as an error.
      path: the JSONL file. A stored answer is reused for the same key and prompt; an error is asked again.
      pairs: key -> the name of its set. A set with a prompt that does not fit is left out of the result.
      notes: more fields for a line, such as its score. Those of stored lines are brought up to date.
    """
    lines = read_lines(path) if path else []
    stored = {line["key"]: line for line in lines}
    prompts = {key: solver.digest(request) for key, request in requests.items()}
    valid = {key: line for key, line in stored.items() if line.get("prompt", "") == prompts.get(key)}
    failed = [key for key, line in valid.items() if line.get("error")]
    pending = {key: requests[key] for key in [*(key for key in requests if key not in valid), *failed]}

    if policy is not None and pending:
        if stale := sum(key in stored and key not in valid for key in requests):
            console.warn(f"{stale} predictions in {path} were made for other prompts, and are made again.")
        with files.appending(path) if path else contextlib.nullcontext(lambda line: None) as append:
            for key, response in _ask(policy, solver, pending, prompts, pairs, set(failed), description):
                valid[key] = line_of(key, prompts[key], response, response and notes(key, response))
                append(valid[key])

    missing = {"error": "No prediction is stored for this prompt."}
    responses = {key: solver.read(valid.get(key, missing)) for key in requests}
    if pairs:
        too_long = {pairs[key] for key, response in responses.items() if response is None}
        responses = {key: response for key, response in responses.items() if pairs[key] not in too_long}
    fresh = {key: line | notes(key, responses[key]) for key, line in valid.items() if key in responses}
    # Appending left an old line behind for every key that was asked again.
    replaced = len(stored) < len(lines) or any(stored.get(key, line) != line for key, line in fresh.items())
    if path and replaced:
        files.write_records(path, (stored | valid | fresh).values())
    return responses


def _ask(
    policy: Policy,
    solver: Solver,
    requests: Mapping[str, Any],
    prompts: Mapping[str, str],
    pairs: Mapping[str, str] | None,
    failed_before: Collection[str],
    description: str,
) -> Iterator[tuple[str, Any]]:
    """Yields each key with its response, which is None if a prompt of its set does not fit."""
    too_long = {pairs[key] for key in requests if not solver.fits(policy, requests[key])} if pairs else set()
    keys_by_prompt = defaultdict(list)
    for key in requests:
        if pairs and pairs[key] in too_long:
            yield key, None
        else:
            keys_by_prompt[prompts[key] or key].append(key)
    distinct, streak = list(keys_by_prompt.values()), 0
    if not distinct:
        return
    with console.progress(description, len(distinct)) as advance:
        for index, response in solver.solve(policy, [requests[keys[0]] for keys in distinct]):
            yield from ((key, response) for key in distinct[index])
            advance(1)
            if not response.error:
                streak = 0
            elif distinct[index][0] not in failed_before:  # One that failed before may always fail.
                streak += 1
            if solver.patience and streak == solver.patience:
                raise UserError(
                    f"{description} stopped after {streak} failed requests in a row. The last: "
                    f"{response.error} Check the server, then run the same command to resume."
                )


def read_lines(path: epath.Path) -> list[Record]:
    lines = list(files.read_records(path))
    if not all(isinstance(line, dict) and "key" in line for line in lines):
        raise UserError(f"{path} holds lines that are not predictions. Move it, or use another workdir.")
    return lines


def read_response(line: Record) -> Response:
    fields: Record = {"action": None} | fields_of(Response, line)
    if action := fields["action"]:
        fields["action"] = Action(**action | {"calls": tuple(Call(**call) for call in action["calls"])})
    return Response(**fields)


def fields_of(cls: Any, line: Record) -> Record:
    """The part of a stored line that the dataclass `cls` has fields for."""
    return {field.name: line[field.name] for field in dataclasses.fields(cls) if field.name in line}


def prompt_digest(request: Request) -> str:
    """Stored predictions are matched by this, so a new field of `Request` must not change it."""
    return digest({key: getattr(request, key) for key in ("messages", "tools", "seed", "keep_reasoning")})


def digest(value: Any) -> str:
    """A short name for a JSON value. Key order counts, as it does in a prompt."""
    return hashlib.sha256(json.dumps(value).encode()).hexdigest()[:16]
