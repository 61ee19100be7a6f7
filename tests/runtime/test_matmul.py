from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from hlt.runtime.matmul import project_on_cpu

CPU_INFO = Path("/proc/cpuinfo")
HAS_BFLOAT16 = CPU_INFO.exists() and "avx512_bf16" in CPU_INFO.read_text()

pytestmark = pytest.mark.skipif(jax.default_backend() != "cpu", reason="accelerators use a plain product")


@pytest.mark.parametrize("dtype", [jnp.float32, jnp.bfloat16])
@pytest.mark.parametrize("tokens", [(1, 1), (2, 3), (2, 65)])
def test_the_product_is_numpys_for_any_number_of_tokens(dtype, tokens):
    rng = np.random.default_rng(0)
    x, weight = (rng.integers(-4, 5, shape) for shape in ((*tokens, 24), (40, 24)))  # exact in bfloat16
    product = project_on_cpu(jnp.asarray(x, dtype), jnp.asarray(weight, dtype), jnp.float32)
    np.testing.assert_array_equal(product, x @ weight.T)


@pytest.mark.skipif(not HAS_BFLOAT16, reason="needs a CPU with bfloat16 instructions")
@pytest.mark.parametrize("tokens", [1, 16])
def test_decoding_in_bfloat16_makes_no_copy_of_a_weight(tokens):
    def decode(x, stack, steps):
        return jax.lax.fori_loop(0, steps, lambda _, x: project_on_cpu(x, stack.squeeze(0)), x)

    x, stack = jnp.zeros((1, tokens, 1024), jnp.bfloat16), jnp.zeros((1, 1024, 1024), jnp.bfloat16)
    memory = jax.jit(decode).lower(x, stack, 3).compile().memory_analysis()
    assert memory.temp_size_in_bytes < stack.nbytes / 2
