"""The `plan` job: compile training for a TPU slice that is not here, and see whether it fits."""

from typing import Any

from etils import epath
from ml_collections import ConfigDict

from hlt.errors import UserError
from hlt.runtime import topology

_RESERVED = 2**28  # bytes of each chip that the runtime keeps for itself


def run(config: ConfigDict, workdir: epath.Path) -> dict[str, Any]:
    devices = topology.compile_only_devices(config.topology)  # before anything imports JAX
    from hlt.distill import memory as plan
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
    peaks = plan.measure(student, teacher, tuning, recipe, config.model.max_prompt_tokens, capacity)
    return {
        "topology": config.topology,
        "chips": chip.chips,
        "prompt_tokens": config.model.max_prompt_tokens,
        "fits": max(peaks.values()) <= capacity,
        "peak_gib": max(peaks.values()) / 2**30,
        "capacity_gib": capacity / 2**30,
        "programs": {name: peak / 2**30 for name, peak in peaks.items()},
    }
