import jax
import jax.numpy as jnp
import numpy as np
import pytest

from hlt.model.layers import rotate


@pytest.mark.parametrize("half", [4, 1])
def test_rope_and_its_gradient_are_those_of_a_complex_product(half):
    rng = np.random.default_rng(0)
    (x, d_y), angles = rng.normal(size=(2, 1, 5, 3, 8)).astype(np.float32), rng.normal(size=(1, 5, 1, half))

    def reference(x):
        turned = (x[..., :half] + 1j * x[..., half : 2 * half]) * np.exp(1j * angles)
        return jnp.concatenate([turned.real, turned.imag, x[..., 2 * half :]], -1)

    def with_gradient(function):
        y, backward = jax.vjp(function, x)
        return y, *backward(d_y)

    both = np.concatenate([-angles, angles], -1)
    rope = np.float32([np.cos(both), np.sin(both)])
    got, expected = jax.jit(lambda: (with_gradient(lambda x: rotate(x, rope)), with_gradient(reference)))()
    np.testing.assert_allclose(got, expected, atol=1e-5)
