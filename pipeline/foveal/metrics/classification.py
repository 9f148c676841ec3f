"""Splits and accuracy for single-label classification (Redi and Merialdo, section 4)."""

import numpy as np

from foveal.errors import InvalidInputError


def split_train_test(
    labels: np.ndarray,
    groups: np.ndarray,
    *,
    train_per_class: int | None = None,
    test_per_class: int | None = None,
    seed: int = 0,
) -> np.ndarray:
    """Divide the items into a training set and a test set, one of which has a fixed class size.

    Parameters
    ----------
    labels : ndarray of str or int, shape (item_count,)
        The class of each item.
    groups : ndarray of int, shape (item_count,)
        The group of each item, such as the video of a shot. A group is never divided, so a class
        may receive more items than requested.
    train_per_class, test_per_class : int, optional
        The number of items to sample from each class for the training set or for the test set.
        Exactly one must be given. All other items go to the other set.
    seed : int
        The seed of the random sample.

    Returns
    -------
    ndarray of bool, shape (item_count,)
        True for the training items.
    """
    sample_size = test_per_class if train_per_class is None else train_per_class
    if sample_size is None or sample_size < 1 or None not in (train_per_class, test_per_class):
        raise InvalidInputError(
            "set either `train=` or `test=` to a positive number of items per class, "
            f"got {train_per_class} and {test_per_class}"
        )
    classes, class_indices, class_sizes = np.unique(labels, return_inverse=True, return_counts=True)
    unique_groups, group_indices = np.unique(groups, return_inverse=True)
    group_indices = np.random.default_rng(seed).permutation(len(unique_groups))[group_indices]
    sampled_group_mask = np.zeros(len(unique_groups), bool)
    # Small classes are sampled first, so that groups sampled for other classes do not exhaust them.
    for class_index in np.argsort(class_sizes, kind="stable"):
        member_groups = group_indices[class_indices == class_index]
        missing_count = max(sample_size - np.count_nonzero(sampled_group_mask[member_groups]), 0)
        available_groups = np.sort(member_groups[~sampled_group_mask[member_groups]])
        sampled_group_mask[available_groups[:missing_count]] = True
    sampled_mask = sampled_group_mask[group_indices]

    remaining_counts = np.bincount(class_indices[~sampled_mask], minlength=len(classes))
    if not remaining_counts.all():
        class_index = np.argmin(remaining_counts)
        sampled_set, other_set = ("test", "train") if train_per_class is None else ("train", "test")
        class_name, class_size = str(classes[class_index]), class_sizes[class_index]
        condition = ", with each video kept whole," if class_size > sample_size else ""
        raise InvalidInputError(
            f"class {class_name!r} has {class_size} items, too few"
            f"{condition} to {sampled_set} on {sample_size} and {other_set} on the rest; "
            f"lower `{sampled_set}=` or omit the class from `classes=`"
        )
    return ~sampled_mask if train_per_class is None else sampled_mask


def compute_confusion_matrix(
    true_classes: np.ndarray, predicted_classes: np.ndarray, class_count: int
) -> np.ndarray:
    """Count the items by true class (row) and predicted class (column).

    The result equals that of scikit-learn, which is too slow to import for this computation.

    Parameters
    ----------
    true_classes, predicted_classes : ndarray of int, shape (item_count,)
        Class indices in [0, `class_count`).
    class_count : int
        The number of classes.

    Returns
    -------
    ndarray of int, shape (class_count, class_count)
    """
    shape = (class_count, class_count)
    flat_indices = np.ravel_multi_index((true_classes, predicted_classes), shape)
    return np.bincount(flat_indices, minlength=class_count**2).reshape(shape)


def compute_class_accuracies(confusion: np.ndarray) -> np.ndarray:
    """Return the accuracy of each class of the `confusion` matrix, or NaN if it has no items."""
    with np.errstate(invalid="ignore"):
        return confusion.diagonal() / confusion.sum(axis=1)


def compute_mean_accuracy(confusion: np.ndarray) -> float:
    """Return the unweighted mean accuracy of the non-empty classes of the `confusion` matrix."""
    return float(np.nanmean(compute_class_accuracies(confusion)))
