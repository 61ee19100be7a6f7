"""`plan` follows the step's real programs, here with the CPU's compiler in place of the TPU's."""

import dataclasses

import jax

from hlt import defaults
from hlt.distill import memory
from hlt.distill.settings import Recipe
from hlt.model.tuning import Tuning
from hlt.model.weights import abstract_model


def test_every_program_is_counted_with_the_weights_and_adams_moments(tiny_policy):
    real = tiny_policy.model
    model = abstract_model(real.architecture, dataclasses.replace(real.compute, scan=True))
    changes = {"batch_size": 1, "max_new_tokens": 8, "validation_items": 0, "lora_rank": 0}
    recipe = Recipe(**defaults.train("opd") | changes)

    peaks = memory.measure(model, model, Tuning(), recipe, prompt_tokens=32, capacity=2**30)
    assert {"sampler", "student's completions", "update"} <= peaks.keys()
    copies = 4  # the teacher, the student and two moments
    assert min(peaks.values()) > copies * sum(weight.nbytes for weight in jax.tree.leaves(real.weights))
