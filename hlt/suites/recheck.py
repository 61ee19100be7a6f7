"""A server may put another model under the same name. So stored answers are kept only if it gives them again."""

import itertools
from collections.abc import Mapping

from etils import epath

from hlt import console
from hlt.chat.actions import Action
from hlt.errors import UserError
from hlt.policy.protocol import Policy, Request
from hlt.runtime import files
from hlt.suites import compare, loop

_SAMPLE = 32  # prompts; a model that answers one in ten otherwise is found 97 times in 100
_TRIES = 4  # A server's answers can vary by chance, so a new one counts only if it comes every time.


def set_aside_if_changed(policy: Policy, requests: Mapping[str, Request], path: epath.Path) -> None:
    """Renames the predictions at `path` if they are another model's, so that all are made again."""
    lines = {line.get("prompt"): line for line in loop.read_lines(path) if line.get("action")}
    prompts = {loop.prompt_digest(request): request for request in requests.values()}
    sample = sorted(prompts.keys() & lines.keys())[:_SAMPLE]
    stored = {prompt: _answer(loop.read_response(lines[prompt]).action) for prompt in sample}
    changed: dict[str, object] = {}
    for attempt in range(_TRIES):
        responses = {sample[i]: response for i, response in policy.respond([prompts[p] for p in sample])}
        answers = {
            prompt: _answer(response.action) for prompt, response in responses.items() if response.action
        }
        if sample and not (answers or attempt):
            raise UserError(
                f"Cannot tell if the server has the model of {path}: {responses[sample[0]].error}"
            )
        changed = {p: new for p, new in answers.items() if new != stored[p] and new == changed.get(p, new)}
        if not (sample := list(changed)):
            return
    names = (path.with_name(f"{path.stem}-earlier-{number}.jsonl") for number in itertools.count(1))
    earlier = next(name for name in names if not name.exists())
    files.write_records(earlier, loop.read_lines(path))
    (path.parent / compare.SCORES_FILE).unlink(missing_ok=True)
    path.unlink()
    console.warn(
        f"The server now answers otherwise, so all is asked again. The old answers are in {earlier}."
    )


def _answer(action: Action | None) -> object:
    return action and (action.kind, action.calls, action.text)
