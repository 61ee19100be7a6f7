import jax
import numpy as np
import pytest
from scipy.special import rel_entr, softmax

from hlt.distill.losses import kl
from hlt.model.decoder import NEVER

STUDENT, TEACHER = 3 * np.random.default_rng(0).standard_normal((2, 5, 40), np.float32)
P, Q = softmax(STUDENT, -1), softmax(TEACHER, -1)


@pytest.mark.parametrize("top_k", [0, 40, 100])
def test_the_whole_vocabulary_gives_the_dense_kl(top_k):
    np.testing.assert_allclose(kl(STUDENT, TEACHER, top_k), rel_entr(P, Q).sum(-1), rtol=1e-5)


def test_the_top_k_loss_is_the_kl_over_the_union_and_one_tail():
    expected = []
    for p, q in zip(P, Q, strict=True):
        union = sorted({*np.argsort(p)[-8:], *np.argsort(q)[-8:]})
        expected.append(rel_entr(*([*x[union], np.delete(x, union).sum()] for x in (p, q))).sum())
    np.testing.assert_allclose(kl(STUDENT, TEACHER, 8), expected, rtol=1e-5)


@pytest.mark.parametrize("top_k", [0, 8, 44])
def test_padding_of_different_widths_changes_no_value_or_gradient(top_k):
    def padded(scores, width):
        return np.pad(scores, [(0, 0), (0, width)], constant_values=NEVER)

    both = jax.value_and_grad(lambda student, teacher: kl(student, teacher, top_k).sum())
    (loss, gradient), (wide_loss, wide_gradient) = (
        both(STUDENT, TEACHER),
        both(padded(STUDENT, 8), padded(TEACHER, 4)),
    )
    np.testing.assert_allclose(wide_loss, loss, rtol=1e-6)
    np.testing.assert_allclose(wide_gradient, np.pad(gradient, [(0, 0), (0, 8)]), atol=1e-6)
