import numpy as np
import pytest

from foveal.errors import InvalidInputError
from foveal.metrics.classification import (
    compute_class_accuracies,
    compute_confusion_matrix,
    compute_mean_accuracy,
    split_train_test,
)

LABELS = np.repeat(["coast", "forest", "street"], [12, 20, 40])
SINGLETON_GROUPS = np.arange(72)


def count_items_per_class(item_mask):
    return np.unique(LABELS[item_mask], return_counts=True)[1].tolist()


def test_split_has_the_requested_item_count_per_class_in_either_set():
    assert (
        count_items_per_class(split_train_test(LABELS, SINGLETON_GROUPS, train_per_class=5))
        == [5] * 3
    )
    assert (
        count_items_per_class(~split_train_test(LABELS, SINGLETON_GROUPS, test_per_class=11))
        == [11] * 3
    )


def test_split_is_determined_by_the_seed():
    masks = [
        split_train_test(LABELS, SINGLETON_GROUPS, train_per_class=5, seed=seed)
        for seed in (1, 1, 2)
    ]
    assert masks[0].tolist() == masks[1].tolist() != masks[2].tolist()


@pytest.mark.parametrize(
    "video_ids",
    [SINGLETON_GROUPS // 4, SINGLETON_GROUPS % 9],
    ids=["one class per video", "several classes per video"],
)
@pytest.mark.parametrize("seed", range(5))
def test_split_keeps_all_shots_of_a_video_in_one_set(video_ids, seed):
    train_mask = split_train_test(LABELS, video_ids, train_per_class=5, seed=seed)
    assert not set(video_ids[train_mask]) & set(video_ids[~train_mask])
    assert min(count_items_per_class(train_mask)) >= 5
    assert len(count_items_per_class(~train_mask)) == 3


@pytest.mark.parametrize(
    ("groups", "train_per_class", "test_per_class", "expected_message"),
    [
        (SINGLETON_GROUPS, 12, None, "'coast' has 12 items, too few to train on 12"),
        (SINGLETON_GROUPS, None, 15, "'coast' has 12 items, too few to test on 15"),
        (SINGLETON_GROUPS // 12, 2, None, "'coast'.*each video kept whole"),
        (SINGLETON_GROUPS, None, None, "either `train=` or `test=`"),
        (SINGLETON_GROUPS, 0, None, "positive number"),
        (SINGLETON_GROUPS, 1, 1, "either `train=` or `test=`"),
    ],
)
def test_split_rejects_impossible_sizes(groups, train_per_class, test_per_class, expected_message):
    with pytest.raises(InvalidInputError, match=expected_message):
        split_train_test(
            LABELS, groups, train_per_class=train_per_class, test_per_class=test_per_class
        )


def test_mean_accuracy_weights_non_empty_classes_equally():
    true_classes, predicted_classes = np.array([0, 0, 0, 0, 1]), np.array([0, 0, 0, 2, 0])
    confusion = compute_confusion_matrix(true_classes, predicted_classes, class_count=3)
    assert confusion.tolist() == [[3, 0, 1], [1, 0, 0], [0, 0, 0]]
    np.testing.assert_array_equal(compute_class_accuracies(confusion), [0.75, 0, np.nan])
    assert compute_mean_accuracy(confusion) == 0.375
