"""Choosing a backend, and building each for hardware that is not here."""

import importlib.util
import json
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax._src.cudnn import fused_attention_stablehlo

from hlt import console
from hlt.attention import attend, cudnn, resolve_backend
from hlt.errors import UserError
from hlt.runtime.compute import choose_compute
from tests.attention.reference import problem


def mesh_of(platform, kind, capability):
    device = SimpleNamespace(platform=platform, device_kind=kind, compute_capability=capability)
    return SimpleNamespace(devices=np.array([device]))


@pytest.mark.parametrize(
    ("platform", "kind", "capability", "backend", "dtype"),
    [
        ("cpu", "cpu", None, "xla", jnp.float32),
        ("gpu", "Tesla T4", "7.5", "cudnn", jnp.float32),
        ("gpu", "H100", "9.0", "cudnn", jnp.bfloat16),
        ("gpu", "MI300X", "gfx942", "cudnn", jnp.bfloat16),
        ("tpu", "TPU v5 lite", None, "pallas", jnp.bfloat16),
    ],
)
def test_auto_picks_what_runs_and_says_so_once(capsys, platform, kind, capability, backend, dtype):
    console.log_once.cache_clear()
    for _ in range(2):
        chosen = choose_compute(mesh_of(platform, kind, capability))
    assert (chosen.attention, chosen.dtype) == (backend, dtype)
    assert capsys.readouterr().err.count(f"{backend} on {platform}.") == 1


@pytest.mark.parametrize(
    ("name", "platform", "complaint"),
    [("pallas", "cpu", "cannot run on a cpu"), ("cudnn", "tpu", "cannot run"), ("palas", "tpu", "'pallas'")],
)
def test_another_platforms_backend_is_refused(name, platform, complaint):
    with pytest.raises(UserError, match=complaint):
        resolve_backend(name, platform)


def lower_for_cuda(monkeypatch, capability, **case):
    """StableHLO of the gradients, with the GPU's own answers about itself supplied."""
    monkeypatch.setattr(cudnn, "_compute_capability", lambda: capability)
    monkeypatch.setattr(fused_attention_stablehlo, "check_cudnn_version", lambda: 91000)
    monkeypatch.setattr(
        fused_attention_stablehlo, "check_compute_capability", lambda least: float(capability) >= float(least)
    )

    def loss(q, k, v, bias, mask):
        return attend(q, k, v, mask, scale=0.1, bias=bias, backend="cudnn").sum()

    q, k, v, mask, bias = problem(**{"queries": 200, "keys": 384, "dtype": jnp.bfloat16, **case})
    traced = jax.jit(jax.grad(loss, range(4))).trace(q, k, v, bias, mask)
    return traced.lower(lowering_platforms=("cuda",)).as_text()


@pytest.mark.parametrize(("capability", "dim"), [("8.0", 64), ("9.0", 128)])
def test_cudnn_lowers_for_cuda_with_no_dense_array(monkeypatch, capability, dim):
    program = lower_for_cuda(monkeypatch, capability, dim=dim)
    assert "__cudnn$fmhaSoftmax(" in program and "__cudnn$fmhaSoftmaxBackward(" in program
    assert "x200x384x" not in program and "x384x384x" not in program


@pytest.mark.parametrize(
    ("capability", "case", "reason"),
    [
        ("8.0", {"dim": 128}, "allows 128"),
        ("7.5", {}, "Ampere"),
        ("gfx942", {}, "NVIDIA"),
        ("9.0", {"dtype": np.float32}, "bfloat16"),
    ],
)
def test_what_cudnn_cannot_take_goes_to_xla(monkeypatch, capsys, capability, case, reason):
    console.log_once.cache_clear()
    assert "__cudnn" not in lower_for_cuda(monkeypatch, capability, **case)
    assert reason in capsys.readouterr().err


@pytest.mark.parametrize(("queries", "keys"), [(16, 128), (128, 4096)])
def test_a_few_queries_after_a_long_prompt_go_to_xla(monkeypatch, queries, keys):
    assert "__cudnn" not in lower_for_cuda(monkeypatch, "9.0", queries=queries, keys=keys)


@pytest.mark.skipif(not importlib.util.find_spec("libtpu"), reason="needs jax[tpu]")
def test_the_tpu_compiler_builds_the_kernels_with_no_dense_array():
    command = [sys.executable, "-m", "benchmarks.cross_compile", "v5e-8", "--tokens=32768", "--cached=0"]
    result = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    build = json.loads(result.stdout)
    assert build["kernels"] == {"tpu_custom_call": 3}
    assert build["scratch_mib"] < 32768**2 / 2**20  # one byte for each pair of tokens
