import numpy as np
import pytest

from hypstructure.measures import balanced_spectrum, kernel_spectrum, predicted_gaps, unit_rows
from hypstructure_ext import LabelTree


def balanced_kernel(counts, similarities):
    rows = np.arange(counts[0])
    kernel = np.zeros((counts[0], counts[0]))
    for count, similarity in reversed(list(zip(counts, [1, *similarities], strict=True))):
        group = rows // (counts[0] // count)
        kernel[group[:, None] == group] = similarity
    return kernel


@pytest.mark.parametrize("seed", range(10))
def test_the_closed_form_matches_a_numerical_decomposition(seed):
    rng = np.random.default_rng(seed)
    height = rng.integers(1, 5)
    counts = [*np.cumprod(rng.integers(1, 5, height))[::-1], 1]
    similarities = rng.random(height)
    expected = np.linalg.eigvalsh(balanced_kernel(counts, similarities))[::-1]
    np.testing.assert_allclose(balanced_spectrum(counts, similarities), expected, atol=1e-10)


@pytest.mark.parametrize(
    ("counts", "similarities"), [([10, 3, 1], [0.5, 0.1]), ([4, 2], [0.5]), ([4, 1], [])]
)
def test_the_closed_form_refuses_what_is_no_balanced_tree(counts, similarities):
    with pytest.raises(ValueError, match="count"):
        balanced_spectrum(counts, similarities)


@pytest.mark.parametrize("shape", [(30, 8), (8, 30)])
def test_the_spectrum_is_that_of_the_full_kernel_matrix(shape):
    features = np.random.default_rng(0).standard_normal(shape)
    z = unit_rows(features)
    np.testing.assert_allclose(kernel_spectrum(features), np.linalg.eigvalsh(z @ z.T)[::-1][:8])


def test_features_that_follow_cifar100_drop_at_the_predicted_gaps():
    features = np.linalg.cholesky(balanced_kernel([300, 100, 20, 1], [0.8, 0.4, 0.0]))
    eigenvalues = kernel_spectrum(features)
    drops = np.flatnonzero(eigenvalues[:-1] > 1.01 * eigenvalues[1:]) + 1
    assert drops.tolist() == predicted_gaps(LabelTree.builtin("cifar100")) == [20, 100]
