import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from foveal.svm.feature_space import FeatureSpace
from foveal.svm.gram import GramMatrix
from foveal.svm.kernels import PARAMETER_GRIDS, Kernel
from foveal.svm.solver import EXACT_CRITERIA, train_binary_svm
from tests.svm.samples import make_gaussian_clusters, make_histograms


@given(
    kernel_name=st.sampled_from(sorted(PARAMETER_GRIDS)),
    cost=st.sampled_from([0.25, 4.0]),
    item_count=st.integers(2, 600),
    class_count=st.integers(2, 9),
    seed=st.integers(0, 999),
)
def test_solver_meets_kkt_conditions_from_random_initial_margins(
    kernel_name, cost, item_count, class_count, seed
):
    rng = np.random.default_rng(seed)
    features, classes = make_gaussian_clusters(item_count, class_count, seed=seed)
    labels = np.where(classes == 0, 1, -1)
    labels[rng.random(item_count) >= 0.8] = 0
    labels[:2] = 1, -1
    blocks = [make_histograms(features)]
    feature_space = FeatureSpace.from_blocks(blocks, ["chi2"], kernel_name)
    gram_matrix = GramMatrix(Kernel(kernel_name, 1), feature_space, blocks, np.arange(item_count))
    svm = train_binary_svm(gram_matrix, labels, cost, EXACT_CRITERIA, rng.normal(3, 1, item_count))

    multipliers = np.zeros(item_count)
    multipliers[svm.support_indices] = svm.weights * labels[svm.support_indices]
    margins = labels * (gram_matrix.cached_matrix @ (multipliers * labels) + svm.intercept)
    assert (multipliers[svm.support_indices] > 0).all()
    assert multipliers.max() <= cost
    assert abs(svm.weights.sum()) < 1e-9
    assert (margins[(labels != 0) & (multipliers < cost)] > 1 - 2e-4).all()
    assert (margins[multipliers > 0] < 1 + 2e-4).all()
