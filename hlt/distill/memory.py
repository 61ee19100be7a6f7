"""Memory per chip in training, from a dry run of the real step: its programs are compiled, and none is run."""

import jax
import numpy as np

from hlt import console
from hlt.distill import optimizer
from hlt.distill.settings import Recipe
from hlt.distill.step import Stopwatch, Vocabulary, batch_gradients
from hlt.distill.student import Student
from hlt.distill.targets import Example
from hlt.distill.teacher import Teacher
from hlt.model.decoder import Model, empty_cache
from hlt.model.prefill import prefill
from hlt.model.rating import rate
from hlt.model.tuning import Tuning
from hlt.policy import local
from hlt.runtime import programs
from hlt.runtime.mesh import row_count, sharding

# What the report calls each large program. The small ones between them count as "other".
_LABELS = {
    "_read_prompts": "student's prompts",
    "read_chunk": "teacher's prompts",
    "_decode": "sampler",
    "final_hidden": "teacher's completions",
    "_read_completions": "student's completions",
    "_prompt_gradients": "gradient through the prompts",
    "_add": "sum of gradients",
    "update": "update",
}
_STOP_IDS = (0,)


def measure(
    student: Model, teacher: Model, tuning: Tuning, recipe: Recipe, prompt_tokens: int, capacity: int
) -> dict[str, int]:
    """Bytes in use on a chip while each program runs, with every array that waits for a later one.

    The models hold shapes in place of weights. Prompts are as long as allowed and share nothing, and no
    rollout stops early. The list ends at any program that the compiler refuses for its size.
    """
    peaks: dict[str, int] = {}
    validating = False

    def record(program: str, peak: int) -> None:
        label = "validation" if validating else _LABELS.get(program, "other")
        if label not in peaks:
            console.log(f"Compiled: {label}.")
        peaks[label] = max(peak, peaks.get(label, 0))

    dry_run = programs.DryRun(capacity, record)
    shapes = optimizer.abstract_state(recipe, tuning.abstract(student))
    state, base = dry_run.allocate(shapes), dry_run.allocate(student)
    teacher = base if teacher is student else dry_run.allocate(teacher)
    examples = [
        Example(prompt, prompt, prompt[:1].repeat(recipe.max_new_tokens), np.zeros(recipe.rollouts))
        for prompt in _distinct_prompts(recipe.batch_size, prompt_tokens)
    ]
    try:
        with dry_run.active():
            # The teacher's cached preambles are taken to be as long as one prompt in all.
            _preambles = empty_cache(teacher, prompt_tokens) if recipe.needs_teacher else None
            frozen = Teacher(teacher) if recipe.needs_teacher else None
            trained = Student.of(base, state.weights, tuning)
            sums, _ = batch_gradients(trained, frozen, examples, recipe, Vocabulary(_STOP_IDS), Stopwatch())
            optimizer.updater(recipe, shapes)(state, sums)
            del sums
            if validating := bool(recipe.validation_items):
                model = tuning.apply(base, tuning.working_copy(base, state.weights))
                _validate(dry_run, model, prompt_tokens, recipe.max_new_tokens)
    except programs.OutOfMemory:
        console.warn("The compiler refused a program for its size, so later ones were not built.")
    return peaks


def _validate(dry_run: programs.DryRun, model: Model, prompt_tokens: int, gold_tokens: int) -> None:
    """Rates the largest batch that a local policy makes, beside the caches that it keeps of earlier ones."""
    mesh, count = model.compute.mesh, max(1, local.ROW_TOKENS // prompt_tokens)
    _kept = dry_run.allocate(jax.ShapeDtypeStruct((local.KEPT_BYTES,), np.uint8), sharding(mesh, ()))
    rows = [_distinct_prompts(count, max(prompt_tokens, local.ROW_TOKENS // count))] * row_count(mesh)
    rate(model, prefill(model, rows), [_distinct_prompts(count, gold_tokens)] * len(rows), call_token=0)


def _distinct_prompts(count: int, length: int) -> list[np.ndarray]:
    return [np.full(length, token, np.int32) for token in range(count)]
