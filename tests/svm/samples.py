"""Small synthetic training sets with a known class structure."""

import numpy as np

from foveal.svm.training_set import TrainingSet

FEATURE_COUNT = 12


def make_gaussian_clusters(item_count, class_count=3, std=1.0, seed=0):
    """Return float32 features and their classes. The class means do not depend on `seed`."""
    rng = np.random.default_rng(seed)
    classes = rng.permutation(item_count) % class_count
    means = np.random.default_rng(99).normal(size=(class_count, FEATURE_COUNT))
    noise = std * rng.normal(size=(item_count, FEATURE_COUNT))
    return (means[classes] + noise).astype(np.float32), classes


def make_histograms(features):
    """Map each row of `features` to positive values that sum to 1."""
    counts = np.exp(features / 2)
    return counts / counts.sum(axis=1, keepdims=True)


def make_one_vs_all_targets(classes):
    """Return one column per class, with 1 for its members and -1 for all other items."""
    return np.where(classes[:, None] == np.arange(classes.max() + 1), 1, -1).astype(np.int8)


def make_training_set(features, targets, groups=None, distance="l2"):
    """Return a training set with one block, whose concepts are named "a", "b" and so on."""
    targets = np.array(targets, np.int8).reshape(len(features), -1)
    groups = np.arange(len(features)) if groups is None else np.array(groups)
    concepts = tuple("abcdefghij"[: targets.shape[1]])
    return TrainingSet([features], [distance], concepts, targets, groups)
