"""The programs that `distill`, `eval` and `guard` run on an accelerator, lowered for CUDA and for TPUs."""

import sys
from types import SimpleNamespace

import jax
import jax.numpy as jnp
import pytest
from jax._src.cudnn import fused_attention_stablehlo

from hlt.attention import cudnn, pallas, xla
from hlt.runtime import compute, programs
from tests.runs import SMALL_GUARD, as_flags, run

KERNELS = {"cuda": "__cudnn$fmha", "tpu": "tpu_custom_call"}


def every_backend(q, k, v, *rest):
    """Runs as xla here. Lowered for another platform, it holds each backend that the platform has."""

    def all_of(*backends):
        narrow = [x.astype(jnp.bfloat16) for x in (q, k, v)]
        return sum(backend.attend(*narrow, *rest) for backend in backends).astype(q.dtype)

    return jax.lax.platform_dependent(
        cpu=lambda: xla.attend(q, k, v, *rest),
        cuda=lambda: all_of(xla, cudnn),
        tpu=lambda: all_of(xla, pallas),
    )


@pytest.fixture
def lowered(monkeypatch):
    """Makes jobs run as on an accelerator. Holds each program's StableHLO by name, bias and platform."""
    found = {}

    def lower_and_run(name, jitted, arguments):
        is_biased = any(type(each).__name__ in ("StagedBias", "Influence") for each in arguments)
        is_inner = any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(arguments))
        if not is_inner and (name, is_biased) not in found:
            traced = jitted.trace(*arguments)
            found[name, is_biased] = {p: traced.lower(lowering_platforms=(p,)).as_text() for p in KERNELS}
        return jitted(*arguments)

    monkeypatch.setattr(compute, "CPU", compute.ACCELERATOR)
    monkeypatch.setattr(compute, "resolve_backend", lambda *_: "every")
    monkeypatch.setitem(sys.modules, "hlt.attention.every", SimpleNamespace(attend=every_backend))
    monkeypatch.setattr(
        programs, "_dry_run", SimpleNamespace(get=lambda: SimpleNamespace(compile=lower_and_run))
    )
    monkeypatch.setattr(cudnn, "_is_worth_it", lambda queries, keys: True)
    monkeypatch.setattr(cudnn, "_compute_capability", lambda: "9.0")
    monkeypatch.setattr(fused_attention_stablehlo, "check_cudnn_version", lambda: 91000)
    monkeypatch.setattr(fused_attention_stablehlo, "check_compute_capability", lambda least: True)
    return found


def test_every_backend_is_lowered_with_and_without_the_bias(tmp_path, train_flags, lowered):
    flags = [*train_flags[:3], "--config.model.dtype=float32"]
    run("distill:opd", tmp_path / "distill", *train_flags, *flags, "--config.train.steps=1")
    run("guard:history", tmp_path / "guard", *flags, *as_flags(SMALL_GUARD))
    run("eval", tmp_path / "eval", *flags, f"--config.model.guard={tmp_path / 'guard'}")

    plain = [(name, False) for name in ("read_chunk", "_decode", "_prompt_gradients")]
    for program in (*plain, ("_decode", True)):
        for platform, kernel in KERNELS.items():
            assert kernel in lowered[program][platform], (program, platform)
