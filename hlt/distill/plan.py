"""The `plan` job: compile training for a TPU slice that is not here, and see whether it fits."""

from etils import epath
from ml_collections import ConfigDict

from hlt.errors import UserError
from hlt.report.parts import Cell, Metrics, Table, Verdict, cell
from hlt.runtime import topology

_RESERVED = 2**28  # bytes of each chip that the runtime keeps for itself


def run(config: ConfigDict, workdir: epath.Path) -> Metrics:
    devices = topology.compile_only_devices(config.topology)  # before anything imports JAX
    from hlt.distill import memory
    from hlt.distill.job import read_recipe
    from hlt.model.sources import find_architecture
    from hlt.model.tuning import Tuning
    from hlt.model.weights import abstract_model
    from hlt.runtime.compute import choose_compute
    from hlt.runtime.mesh import make_mesh

    recipe, chip = read_recipe(config), topology.find_slice(config.topology)
    if config.model.max_prompt_tokens < 2:
        raise UserError("model.max_prompt_tokens is the prompt length to plan for. Give 2 or more.")
    mesh = make_mesh(**config.mesh, devices=devices)
    compute = choose_compute(mesh, config.model.dtype, config.model.attention, recipe.remat)

    arch = find_architecture(config.model.source)
    frozen = recipe.frozen_layers(arch.layers)
    student = teacher = abstract_model(arch, compute, frozen)
    if recipe.needs_teacher and config.teacher.source not in ("", config.model.source):
        teacher = abstract_model(find_architecture(config.teacher.source), compute)
    tuning, capacity = Tuning(recipe.lora_rank, recipe.lora_scale, frozen), chip.memory_per_chip - _RESERVED
    peaks = memory.measure(student, teacher, tuning, recipe, config.model.max_prompt_tokens, capacity)
    return {
        "topology": config.topology,
        "chips": chip.chips,
        "prompt_tokens": config.model.max_prompt_tokens,
        "fits": max(peaks.values()) <= capacity,
        "peak_gib": max(peaks.values()) / 2**30,
        "capacity_gib": capacity / 2**30,
        "programs": {name: peak / 2**30 for name, peak in peaks.items()},
    }


def verdict(metrics: Metrics, workdir: epath.Path) -> Verdict:
    if metrics["fits"]:
        return Verdict(f"By the compiler's count, a training step fits on {metrics['topology']}.")
    advice = "Raise train.accumulate, set train.remat, or choose a larger slice."
    return Verdict(f"A training step does not fit on {metrics['topology']}. {advice}")


def headline(metrics: Metrics) -> dict[str, Cell]:
    return {
        "Slice": Cell(metrics["topology"], f"{metrics['chips']} chips"),
        "Peak per chip": Cell(f"{metrics['peak_gib']:.1f} GiB", f"of {metrics['capacity_gib']:.1f}"),
        "Fits": cell(metrics["fits"]),
    }


def tables(metrics: Metrics) -> list[Table]:
    programs = [[name, f"{gib:.2f}"] for name, gib in metrics["programs"].items()]
    note = "As the compiler reports it; nothing was run."
    return [Table("Memory per chip", ["Program", "GiB"], programs, note)]
