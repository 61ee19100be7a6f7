"""The one training step. A method is a choice of whose tokens are trained on, and of the loss on them."""

import contextlib
import dataclasses
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from hlt.model.continuation import Completions, final_hidden, inner_log_probs, lay_out
from hlt.model.decoder import Chunk, head_only, program
from hlt.model.layers import Compute
from hlt.model.prefill import Prefill, length_bucket, pack_prompts, prompt_chunk
from hlt.model.tree import Tokens, Tree, bucket, sorted_order
from hlt.policy.batching import deal
from hlt.policy.protocol import Sampling
from hlt.policy.sampler import sample
from hlt.runtime.mesh import row_count
from hlt.train import gradients
from hlt.train.gradients import Student, Sums
from hlt.train.recipe import Recipe
from hlt.train.targets import cut_unlikely, place_targets, with_gold
from hlt.train.teacher import Teacher

_add = jax.jit(gradients.add, donate_argnums=0)


class Example(NamedTuple):
    student: Tokens  # the prompt that each model sees
    teacher: Tokens
    gold: Tokens
    seeds: np.ndarray  # [rollouts] uint32


@dataclasses.dataclass
class Stopwatch:
    seconds: dict[str, float] = dataclasses.field(default_factory=lambda: defaultdict(float))

    @contextlib.contextmanager
    def __call__(self, phase: str) -> Iterator[Callable[[Any], Any]]:
        """Times a phase. It yields the function with which to wait for the phase's arrays."""
        start = time.perf_counter()
        yield jax.block_until_ready
        self.seconds[phase] += time.perf_counter() - start


def batch_gradients(
    student: Student,
    teacher: Teacher | None,
    examples: Sequence[Example],
    recipe: Recipe,
    stop_ids: tuple[int, ...],
    timed: Stopwatch,
    opener: int | None = None,
) -> tuple[Sums, list[Tokens]]:
    """The sums over a batch, in `recipe.accumulate` passes, and its completions, uncut.

    `opener` is the token that starts a call, by which a sample is compared with the gold.
    """
    student = student.replace(trainable=student.tuning.working_copy(student.base, student.trainable))
    neighbours = [examples[index] for index in sorted_order([example.student for example in examples])]
    total, trained = None, []
    for part in deal(neighbours, recipe.accumulate):
        rows = deal(part, row_count(student.base.compute.mesh))
        sums, completions = _one_pass(student, teacher, rows, recipe, stop_ids, timed, opener)
        total = sums = sums if total is None else _add(total, sums)
        trained += [completion for row in completions for group in row for completion in group]
    return sums, trained


def whole_prompts(compute: Compute, trees: Sequence[Tree]) -> Chunk:
    length = length_bucket(compute, max(map(len, trees)))
    return prompt_chunk(trees, 0, length, bucket(length, 8, least=128))


def _one_pass(
    student: Student,
    teacher: Teacher | None,
    rows: list[list[Example]],
    recipe: Recipe,
    stop_ids: tuple[int, ...],
    timed: Stopwatch,
    opener: int | None,
) -> tuple[Sums, Completions]:
    compute = student.base.compute
    with timed("prompts") as wait:
        prompts = [[example.student for example in row] for row in rows]
        trees = pack_prompts(prompts)
        cache, pullback = program(compute, gradients.read_prompts)(student, whole_prompts(compute, trees))
        filled = Prefill(prompts, trees, wait(cache))
    if teacher:
        with timed("teacher") as wait:
            taught = teacher.prefill([[example.teacher for example in row] for row in rows])
            wait(taught.cache)

    with timed("sampling"):
        seeds = [np.array([e.seeds for e in row], np.uint32).reshape(-1, recipe.rollouts) for row in rows]
        completions: Completions = [[[example.gold] for example in row] for row in rows]
        if recipe.tokens == "student":
            sampling = Sampling(recipe.max_new_tokens, recipe.temperature)
            completions = sample(student.model, filled, seeds, sampling, stop_ids)
        elif recipe.tokens == "teacher" and teacher:
            greedy = Sampling(recipe.max_new_tokens)
            completions = sample(teacher.model, taught, [row[:, :1] for row in seeds], greedy, stop_ids)

    kept = completions
    if recipe.adds_gold:
        kept = [
            [with_gold(samples, example.gold, opener) for samples, example in zip(*row, strict=True)]
            for row in zip(completions, rows, strict=True)
        ]
    continuation = lay_out(compute, filled, kept)
    hidden = head = None
    if recipe.soft_targets and teacher:
        with timed("teacher") as wait:
            theirs, head = lay_out(compute, taught, kept), head_only(teacher.model)
            hidden = wait(program(compute, final_hidden)(teacher.model, taught.cache, theirs.chunk))
            if recipe.tokens == "student" and recipe.cut_below:
                kept = cut_unlikely(kept, inner_log_probs(teacher.model, theirs, hidden), recipe)
    targets = place_targets(continuation, kept, recipe).replace(teacher_hidden=hidden, teacher_head=head)
    if teacher:
        del taught  # the backward pass, where memory peaks, has no use for the teacher's cache

    with timed("gradients") as wait:
        sums, d_cache = program(compute, gradients.read_completions)(
            student, cache, continuation.chunk, targets
        )
        through_prompts = program(compute, gradients.prompt_gradients)(student, pullback, d_cache)
        return wait(sums._replace(gradients=_add(sums.gradients, through_prompts))), completions
