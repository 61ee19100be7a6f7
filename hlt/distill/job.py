"""The `distill` job: train a student on the Polluted view, from a teacher that sees a reliable one."""

import dataclasses
from collections.abc import Sequence
from typing import Any

from etils import epath
from ml_collections import ConfigDict

from hlt import common, console
from hlt.bench import exam
from hlt.bench.items import Item
from hlt.bench.job import load_items
from hlt.bench.select import select
from hlt.chat.render import Renderer
from hlt.distill import loop, validation
from hlt.distill.examples import Examples, Viewer, draw, fitting
from hlt.distill.losses import DIVERGENCES
from hlt.distill.settings import Recipe
from hlt.distill.views import TEACHER_VIEWS
from hlt.errors import UserError, unknown
from hlt.model.sources import ModelSource, find_source, load_model
from hlt.model.tuning import Tuning
from hlt.policy.local import LocalPolicy
from hlt.runtime import checkpoints
from hlt.runtime.compute import Compute, choose_compute

FREE_KEYS = ("train.checkpoint_every", "train.accumulate", "train.cpu_pass_tokens", "train.remat")


def run(config: ConfigDict, workdir: epath.Path) -> dict[str, Any]:
    recipe = read_recipe(config)
    items = load_items(config, workdir)
    chosen = select(items, config.data.split, config.data.limit, config.seed)
    return distill(config, recipe, chosen, items, workdir)


def read_recipe(config: ConfigDict) -> Recipe:
    if config.model.endpoint or config.model.guard:
        raise UserError("Training needs plain local weights. Leave model.endpoint and model.guard empty.")
    if config.data.source in exam.FILES:
        raise UserError(
            "The exam is for scoring only. Train on builtin or on your logs, then give it to eval."
        )
    if config.teacher.view not in TEACHER_VIEWS:
        raise unknown("teacher.view", config.teacher.view, TEACHER_VIEWS)
    recipe = common.options(Recipe, config.train)
    if recipe.soft_targets and recipe.loss not in DIVERGENCES:
        raise unknown("train.loss", recipe.loss, ["cross_entropy", *DIVERGENCES])
    if config.teacher.source and not recipe.needs_teacher:
        console.warn("teacher.source is not used, as sft trains on the gold alone. Use --config=distill:opd.")
    return recipe


def distill(
    config: ConfigDict, recipe: Recipe, chosen: Sequence[Item], items: Sequence[Item], workdir: epath.Path
) -> dict[str, Any]:
    """Trains on the `chosen` items, and validates on the validation split of `items`."""
    stored = checkpoints.newest_notes(workdir)
    # A resumed run starts from the very weights it began with, even if the hub has newer ones.
    source = find_source(*stored["base"]) if stored else find_source(config.model.source)
    compute = choose_compute(
        common.open_mesh(config), config.model.dtype, config.model.attention, recipe.remat
    )
    tuning = Tuning(recipe.lora_rank, recipe.lora_scale, recipe.frozen_layers(source.architecture.layers))
    student = teacher = _open(config, source, compute, tuning.frozen)
    teacher_source = source
    if config.teacher.source and recipe.needs_teacher:
        teacher_source = find_source(*stored["teacher"]) if stored else find_source(config.teacher.source)
        if (teacher_source.name, teacher_source.revision) != (source.name, source.revision):
            teacher = _open(config, teacher_source, compute, like=student)

    student_views = {
        name: Viewer(student.renderer, view, student.prompt_limit) for name, view in validation.VIEWS.items()
    }
    teacher_view = Viewer(teacher.renderer, TEACHER_VIEWS[config.teacher.view], teacher.prompt_limit)
    teacher_views = [teacher_view] if recipe.needs_teacher else []
    kept, too_long, unwritable = draw(
        chosen, [student_views["polluted"], *teacher_views], recipe, config.seed
    )
    drawn = len(kept) + too_long + unwritable
    if unwritable:
        console.warn(
            f"Skipped {unwritable} of {drawn} items whose gold is empty or does not fit the template."
        )
    if not kept:
        raise UserError(
            f"All {len(chosen)} training items are too long or were skipped. Raise model.max_prompt_tokens."
        )
    if too_long:
        console.warn(f"Skipped {too_long} of {drawn} training items over model.max_prompt_tokens.")
    run = loop.TrainingRun(
        student,
        teacher if recipe.needs_teacher else None,
        tuning,
        Examples(kept, student_views["polluted"], teacher_view, recipe, config.seed),
        _validation_items(items, chosen, [*student_views.values(), *teacher_views], recipe, config.seed),
        workdir,
        notes={
            "base": [source.name, source.revision],
            "teacher": [teacher_source.name, teacher_source.revision],
            "tuning": dataclasses.asdict(tuning),
            "scan": compute.scan,
        },
    )
    return dataclasses.asdict(loop.train(run)) | {
        "items": len(kept),
        "skipped_long": too_long,
        "skipped_gold": unwritable,
    }


def _open(
    config: ConfigDict,
    source: ModelSource,
    compute: Compute,
    frozen: int = 0,
    like: LocalPolicy | None = None,
) -> LocalPolicy:
    renderer = Renderer.load(source.folder, config.model.thinking)
    if like and renderer.tokenizer.get_vocab() != like.renderer.tokenizer.get_vocab():
        raise UserError(
            f"The teacher {source.name} maps tokens to other ids than the student does, so their "
            "distributions cannot be compared. Set teacher.source to a model with the student's tokenizer."
        )
    model = load_model(source, compute, len(renderer.tokenizer), frozen)
    return common.options(LocalPolicy, config.model, model=model, renderer=renderer)


def _validation_items(
    items: Sequence[Item], trained: Sequence[Item], viewers: Sequence[Viewer], recipe: Recipe, seed: int
) -> list[Item]:
    if not recipe.validation_items:
        return []
    if viewers[0].renderer.call_token is None:
        console.warn(
            "This model begins calls and replies alike, so it is not validated and gets no threshold."
        )
        return []
    groups = {item.group for item in trained}
    free = [item for item in items if item.split == "validation" and item.group not in groups]
    chosen = fitting(free, viewers)
    if not chosen:
        console.warn("With no validation item, no threshold is set and the last step counts as best.")
        return []
    return select(chosen, "all", recipe.validation_items, seed)
