"""The one training step. A method is a choice of whose tokens are trained on, and of the loss on them.

method      completions y             loss at each token
opd         the student's samples     KL to the teacher, and cross-entropy on the gold beside them
offpolicy   the teacher's greedy      KL to the teacher
seqkd       the teacher's greedy      cross-entropy
sft         the gold                  cross-entropy

`opd` is on-policy distillation. With `train.tokens=both`, the teacher's greedy output joins its samples.
"""

import contextlib
import sys
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
from jax.sharding import Mesh

from hlt.distill.settings import Recipe
from hlt.distill.student import Student, Sums, accumulate
from hlt.distill.targets import Example, place_targets, weigh
from hlt.distill.teacher import Teacher
from hlt.distill.views import quotes_note
from hlt.model.continuation import Completions, per_prompt
from hlt.model.prefill import Prefill
from hlt.model.tree import Tokens, sorted_order
from hlt.policy.batching import batches, split_evenly
from hlt.policy.protocol import Sampling
from hlt.policy.sampler import sample
from hlt.runtime.mesh import platform, row_count

Batch = list[list[Example]]  # per row of the mesh, its examples


class Vocabulary(NamedTuple):
    """What a step needs to know of the tokenizer."""

    stop_ids: tuple[int, ...]
    call_token: int | None = None  # the first token of any call
    decode: Callable[[Tokens], str] = str


class Stopwatch:
    def __init__(self) -> None:
        self.seconds: dict[str, float] = defaultdict(float)

    @contextlib.contextmanager
    def __call__(self, phase: str) -> Iterator[None]:
        start = time.perf_counter()
        yield
        self.seconds[phase] += time.perf_counter() - start


def one_pass(
    student: Student,
    teacher: Teacher | None,
    batch: Batch,
    recipe: Recipe,
    vocabulary: Vocabulary,
    timed: Stopwatch,
) -> tuple[Sums, Completions]:
    """Gets the completions, has the teacher score them if the loss needs that, and takes the gradient.

    The student sees the polluted prompt x, and the teacher a reliable one, x*. Over the completions y,

        L = sum_y sum_t  soft_t * divergence(teacher(. | x*, y_<t), student(. | x, y_<t))
                       - hard_t * log student(y_t | x, y_<t)
          - sum_y |decision| * log student(calls or replies, as y does | x)

    `weigh` sets the weights soft, hard and decision, and the optimizer divides L by their sum.
    """
    with timed("prompts"):
        prompts, pullback = student.read(per_prompt(lambda example: example.student, batch))
    with timed("teacher"):
        teacher_prompts = (
            teacher.read(per_prompt(lambda example: example.teacher, batch)) if teacher else None
        )

    with timed("sampling"):
        samples = _sample(student, prompts, teacher, teacher_prompts, batch, recipe, vocabulary)
    taught = per_prompt(lambda own, example: _teachable(own, example, recipe, vocabulary), samples, batch)
    completions = per_prompt(
        lambda own, example: weigh(own, example, recipe, vocabulary.call_token), taught, batch
    )

    distributions = None
    if recipe.soft_targets and teacher and teacher_prompts:
        with timed("teacher"):
            distributions, completions = teacher.score(teacher_prompts, completions, recipe)
    del teacher_prompts  # the backward pass, where memory peaks, has no use for the teacher's cache

    with timed("gradients"):
        compute = student.base.compute
        chunk, targets = place_targets(
            compute, prompts, completions, distributions, recipe, vocabulary.call_token
        )
        return student.gradients(prompts, pullback, chunk, targets), samples


def batch_gradients(
    student: Student,
    teacher: Teacher | None,
    examples: Sequence[Example],
    recipe: Recipe,
    vocabulary: Vocabulary,
    timed: Stopwatch,
) -> tuple[Sums, list[Tokens]]:
    """`one_pass` over a step's examples, in one pass or several. Gives the sums and every sample."""
    student = student.replace(trainable=student.tuning.working_copy(student.base, student.trainable))
    first, *others = _passes(examples, recipe, student.base.compute.mesh)
    total, samples = one_pass(student, teacher, first, recipe, vocabulary, timed)
    for batch in others:
        sums, more = one_pass(student, teacher, batch, recipe, vocabulary, timed)
        total, samples = accumulate(total, sums), [*samples, *more]
        del sums  # Under full fine-tuning it is as large as the model.
    return total, [tokens for row in samples for own in row for tokens in own]


def _sample(
    student: Student,
    prompts: Prefill,
    teacher: Teacher | None,
    teacher_prompts: Prefill | None,
    batch: Batch,
    recipe: Recipe,
    vocabulary: Vocabulary,
) -> Completions:
    """Each example's completions, from those whom `recipe.tokens` names."""
    if recipe.tokens == "gold":
        return per_prompt(lambda example: [example.gold], batch)
    samples: list[list[list[Tokens]]] = per_prompt(lambda example: [], batch)
    if recipe.tokens in ("student", "both"):
        sampling = Sampling(recipe.max_new_tokens, recipe.temperature)
        samples = sample(
            student.model, prompts, _seeds(batch, recipe.rollouts), sampling, vocabulary.stop_ids
        )
    if recipe.tokens in ("teacher", "both") and teacher and teacher_prompts:
        greedy = Sampling(recipe.max_new_tokens)
        shown = sample(teacher.model, teacher_prompts, _seeds(batch, 1), greedy, vocabulary.stop_ids)
        samples = per_prompt(lambda own, more: [*own, *more], samples, shown)
    return samples


def _teachable(
    samples: Sequence[Tokens], example: Example, recipe: Recipe, vocabulary: Vocabulary
) -> list[Tokens]:
    """The samples, with the gold in place of a teacher's output that would teach the wrong thing.

    A student that quoted the teacher's note would speak of what it cannot see. Words before a call count as a reply.
    """
    *others, last = samples
    calls = last[0] == vocabulary.call_token
    calls_late = not calls and vocabulary.call_token in last.tolist()
    ignores_note = example.teacher_odds < 0 if calls else example.teacher_odds > 0
    is_misleading = recipe.tokens in ("teacher", "both") and (
        calls_late or ignores_note or quotes_note(vocabulary.decode(last))
    )
    return [*others, example.gold if is_misleading else last]


def _passes(examples: Sequence[Example], recipe: Recipe, mesh: Mesh) -> Iterator[Batch]:
    """Prompts with a common prefix go into the same pass and row, where the prefix is read once."""
    ordered = [examples[index] for index in sorted_order([example.student for example in examples])]
    budget = recipe.cpu_pass_tokens if platform(mesh) == "cpu" else 0
    for part in split_evenly(ordered, recipe.accumulate):
        prompts = [example.student for example in part]
        for rows in batches(prompts, row_count(mesh), len(part), budget or sys.maxsize):
            yield [[part[index] for index in row] for row in rows]


def _seeds(batch: Batch, count: int) -> list[np.ndarray]:
    """Per row, [prompts, count]."""
    return [np.array([e.seeds[:count] for e in row], np.uint32).reshape(-1, count) for row in batch]
