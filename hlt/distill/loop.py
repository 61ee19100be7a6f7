"""The training loop: steps, validation and checkpoints. The same call resumes it exactly."""

import contextlib
import dataclasses
import functools
import math
import signal
import statistics
import threading
from collections.abc import Iterator, Sequence
from typing import Any

import jax
from etils import epath

from hlt import console
from hlt.bench.items import Item
from hlt.chat.actions import parse_action
from hlt.distill import log, optimizer, threshold, validation
from hlt.distill.examples import Examples
from hlt.distill.optimizer import TrainState
from hlt.distill.step import Stopwatch, Vocabulary, batch_gradients
from hlt.distill.student import Student
from hlt.distill.teacher import Teacher
from hlt.distill.views import quotes_note
from hlt.errors import Terminated, UserError
from hlt.model.lora import free_last_rank
from hlt.model.tuning import Threshold, Tuning
from hlt.model.weights import abstract_model, restack
from hlt.policy.local import LocalPolicy
from hlt.runtime import caches, checkpoints, hosts, programs

_MOST_SKIPPED = 10  # steps in a row that are not finite
# Each step's shapes leave holes in the heap that later ones may never fill. But memory that was returned has to be
# mapped again, which can take a third of a step.
_STEPS_PER_TRIM = 8


@dataclasses.dataclass
class Progress:
    """What a checkpoint records beside its arrays, and a finished run reports."""

    steps: int = 0
    best_step: int = 0
    best_score: float | None = None
    skipped_steps: int = 0
    check: dict[str, Any] | None = None
    validation: list[dict[str, Any]] = dataclasses.field(default_factory=list)


@dataclasses.dataclass(frozen=True)
class TrainingRun:
    student: LocalPolicy  # at its starting weights
    teacher: LocalPolicy | None
    tuning: Tuning
    examples: Examples
    validation_items: Sequence[Item]
    workdir: epath.Path
    notes: dict[str, Any]  # for every checkpoint: what `hlt.model.sources` needs to open it

    @functools.cached_property
    def abstract_state(self) -> TrainState:
        return optimizer.abstract_state(self.examples.recipe, self.tuning.abstract(self.student.model))

    @functools.cached_property
    def update(self) -> Any:
        return optimizer.updater(self.examples.recipe, self.abstract_state)

    @functools.cached_property
    def cached_teacher(self) -> Teacher | None:
        return Teacher(self.teacher.model, self.examples.preambles()) if self.teacher else None


def train(run: TrainingRun) -> Progress:
    recipe = run.examples.recipe
    state, progress = _restore(run) or _start(run)
    skipped = 0
    with (
        _catching_sigterm() as terminated,
        checkpoints.saving(run.workdir, lambda: progress.best_step) as save,
        log.opened(run.workdir, progress.steps) as write,
        console.progress("Training", recipe.steps - progress.steps) as advance,
    ):
        for step in range(progress.steps + 1, recipe.steps + 1):
            with programs.compilations() as compiled:
                state, record = _step(run, state, progress)
            record["compiled"] = {"programs": len(compiled), "seconds": sum(compiled)}
            if step % _STEPS_PER_TRIM == 0:
                caches.return_freed_memory()
            skipped = 0 if record["applied"] else skipped + 1
            if skipped == min(_MOST_SKIPPED, recipe.steps):
                raise UserError(
                    f"The loss or its gradient was not finite in {skipped} steps in a row, up to step {step}. "
                    "None was applied. Check the weights, or lower train.learning_rate."
                )
            last = step == recipe.steps
            validates = run.validation_items and (last or step % (recipe.validate_every or math.inf) == 0)
            update = _validate(run, state, progress) if validates else None
            if update:
                record["validation"] = progress.validation[-1]
            elif progress.best_score is None:
                progress.best_step = step
            write(record)
            stops = any(hosts.gather([terminated.is_set()]))
            if last or stops or validates or step % recipe.checkpoint_every == 0:
                notes = run.notes | {"progress": dataclasses.asdict(progress), "threshold": update}
                save(step, notes, **state._asdict())
            if stops:
                raise Terminated(f"Stopped by SIGTERM, with step {step} saved. The same command resumes.")
            advance(1)
    if progress.best_score is not None and progress.best_score < progress.validation[0]["score"]:
        console.warn(
            f"On {len(run.validation_items)} validation items, no checkpoint scores as well as the starting "
            "weights. Raise train.validation_items to be sure, or lower train.learning_rate."
        )
    return progress


def _start(run: TrainingRun) -> tuple[TrainState, Progress]:
    recipe, progress = run.examples.recipe, Progress()
    if items := run.validation_items:
        ratings = validation.rate(dataclasses.replace(run.student, recent=[]), items, validation.VIEWS)
        progress.validation.append(validation.summary(0, items, ratings, shift=0.0))
        if run.teacher:
            progress.check = _check_teacher(run, run.teacher, validation.scores(items, ratings["polluted"]))
    weights = run.tuning.initial(run.student.model, run.examples.seed)
    return optimizer.initial_state(recipe, weights, run.abstract_state), progress


def _check_teacher(run: TrainingRun, teacher: LocalPolicy, of_student: validation.Scores) -> dict[str, Any]:
    items, view = run.validation_items, {"own": run.examples.teacher.view}
    of_teacher = validation.scores(
        items, validation.rate(dataclasses.replace(teacher, recent=[]), items, view)["own"]
    )
    if of_student["bta"] is not None and of_teacher["bta"] <= of_student["bta"]:
        console.warn(
            f"There may be nothing to gain: on {len(items)} validation items the teacher's BTA is "
            f"{of_teacher['bta']:.0%}, and the student's {of_student['bta']:.0%}. Try a stronger teacher.source."
        )
    return {"teacher": of_teacher, "student": of_student}


def _restore(run: TrainingRun) -> tuple[TrainState, Progress] | None:
    for step in reversed(checkpoints.steps(run.workdir)):
        try:
            notes = checkpoints.read_notes(run.workdir, step)
            state, progress = _read_state(run, step, notes), Progress(**notes["progress"])
        except checkpoints.Unreadable as error:
            console.warn(f"{error} It is set aside, and the run goes on from before it.")
            checkpoints.set_aside(run.workdir, step)
        else:
            console.log(f"Resuming after step {step}.")
            return state, progress
    return None


def _read_state(run: TrainingRun, step: int, notes: dict[str, Any]) -> TrainState:
    """A CPU and an accelerator stack layers differently, and either resumes a run that the other began."""
    model, recipe = run.student.model, run.examples.recipe
    compute = dataclasses.replace(model.compute, scan=notes["scan"])
    stored = abstract_model(model.architecture, compute, run.tuning.frozen)
    shapes = optimizer.abstract_state(recipe, run.tuning.abstract(stored))
    if notes["format_version"] == 1 and recipe.lora_rank:  # It holds Adam's moments, which Muon cannot use.
        weights = checkpoints.read_arrays(run.workdir, step, weights=shapes.weights)["weights"]
        weights = restack(free_last_rank(weights), run.abstract_state.weights)
        return optimizer.initial_state(recipe, weights, run.abstract_state, step)
    state = TrainState(**checkpoints.read_arrays(run.workdir, step, **shapes._asdict()))
    return restack(state, run.abstract_state)


def _step(run: TrainingRun, state: TrainState, progress: Progress) -> tuple[TrainState, dict[str, Any]]:
    recipe, renderer, timed = run.examples.recipe, run.student.renderer, Stopwatch()
    rate = float(optimizer.learning_rate(recipe)(progress.steps - progress.skipped_steps))
    progress.steps += 1
    with timed("data"):
        examples = run.examples.of_step(progress.steps)
    student = Student.of(run.student.model, state.weights, run.tuning)
    vocabulary = Vocabulary(renderer.stop_ids, renderer.call_token, renderer.decode)
    sums, completions = batch_gradients(student, run.cached_teacher, examples, recipe, vocabulary, timed)
    with timed("update"):
        state, figures = run.update(state, sums)
        figures = {name: value.item() for name, value in jax.device_get(figures).items()}
    if not figures["applied"]:
        progress.skipped_steps += 1
        console.warn(f"Step {progress.steps} is not finite, and was not applied.")
    texts = list(map(renderer.decode, completions))
    tokens = sum(len(example.student) for example in examples) + sum(map(len, completions))
    return state, {
        "step": progress.steps,
        **{name: value if math.isfinite(value) else None for name, value in figures.items()},
        "call_rate": statistics.fmean(parse_action(text).kind == "call" for text in texts),
        "quoting_rate": statistics.fmean(map(quotes_note, texts)),
        "learning_rate": rate,
        "tokens_per_second": tokens / sum(timed.seconds.values()),
        "seconds": dict(timed.seconds),
    }


def _validate(run: TrainingRun, state: TrainState, progress: Progress) -> Threshold:
    """Records the scores that these weights have at their best threshold, and gives that threshold."""
    base, items, start = run.student.model, run.validation_items, progress.validation[0]
    model = run.tuning.apply(base, run.tuning.working_copy(base, state.weights))
    ratings = validation.rate(
        dataclasses.replace(run.student, model=model, recent=[]), items, validation.VIEWS
    )
    shift = threshold.choose_shift(items, ratings, validation.halves(start))
    scores = validation.summary(progress.steps, items, ratings, shift)
    progress.validation.append(scores)
    console.log(f"Step {progress.steps}: validation score {scores['score']:.3f}, from {start['score']:.3f}.")
    if progress.best_score is None or scores["score"] >= progress.best_score:
        progress.best_step, progress.best_score = progress.steps, scores["score"]
    every = [rating for view in ratings.values() for rating in view]
    return threshold.as_weights(model, every, run.student.renderer.call_token or 0, shift)


@contextlib.contextmanager
def _catching_sigterm() -> Iterator[threading.Event]:
    caught = threading.Event()
    with contextlib.ExitStack() as stack:
        if threading.current_thread() is threading.main_thread():
            before = signal.signal(signal.SIGTERM, lambda *_: caught.set())
            stack.callback(signal.signal, signal.SIGTERM, before or signal.SIG_DFL)
        yield caught
