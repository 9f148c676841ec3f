import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from foveal.concepts.label_files import read_labels
from foveal.concepts.labels import make_directory_labels, match_labels
from foveal.errors import InvalidInputError

SOURCE_ROOT = "/home/ann/photos"
SHOT_IDS = ["v.mp4#frames=0-9", "v.mp4#frames=10-19", "v.mp4#frames=20-29"]
ITEM_IDS = ["cats/1.jpg", "dogs/1.jpg", "1.jpg", "caf\u00e9/2.jpg", *SHOT_IDS]


def make_items(ids=ITEM_IDS, shot_names=None):
    """Return the item table of an index. `shot_names` maps some of the `ids` to names."""
    files = [item_id.partition("#frames=")[0] for item_id in ids]
    return pa.table(
        {
            "id": pa.array(ids, pa.string()),
            "file": pa.array(files, pa.string()),
            "name": [(shot_names or {}).get(item_id) for item_id in ids],
            "uri": [f"{SOURCE_ROOT}/{file}" for file in files],
        }
    )


def match_label_text(text, items=None, file_name="l.csv"):
    items = make_items() if items is None else items
    return match_labels(read_labels(text.encode(), file_name), items, SOURCE_ROOT, file_name)


def resolve_ids(user_ids, item_ids=ITEM_IDS):
    """Return the member of `item_ids` that each of `user_ids` matches, or None."""
    # The label of `user_ids[i]` is i. The sentinel ensures that at least one id matches.
    table = pa.table({"id": [*user_ids, "sentinel"], "label": range(len(user_ids) + 1)})
    labels = match_labels(table, make_items([*item_ids, "sentinel"]), SOURCE_ROOT, "labels")
    positions = dict(
        zip(labels.concepts, labels.positions[labels.targets.argmax(axis=0)], strict=True)
    )
    concepts = map(str, range(len(user_ids)))
    return [item_ids[positions[concept]] if concept in positions else None for concept in concepts]


def test_match_labels_treats_other_labeled_items_as_negatives():
    labels = match_label_text(
        "id,label\n1.jpg,pet\ncats/1.jpg,pet\n1.jpg,NA\ngone.jpg,x\ndogs/1.jpg,\n"
    )
    assert labels.positions.tolist() == [0, 2]
    assert labels.concepts == ("NA", "pet")
    assert labels.targets.tolist() == [[-1, 1], [1, 1]]
    assert (labels.unmatched_ids, labels.strata) == (["gone.jpg"], None)


def test_match_labels_uses_only_explicit_negatives_with_a_relevant_column():
    labels = match_label_text(
        "File,Class,Relevant\ncats/1.jpg,a,Yes\n1.jpg,a,no\n1.jpg,b,1\n1.jpg,c,\n"
    )
    assert labels.targets.tolist() == [[1, 0, 0], [-1, 1, 0]]


@pytest.mark.parametrize(
    ("positive", "negative"),
    [("TRUE", "False"), ("y", "N"), ("1.0", "0.0"), ("+1", "-1"), ("2", "0")],
)
def test_read_labels_parses_relevance_values(positive, negative):
    table = read_labels(f"id,label,relevant\na,x,{positive}\nb,x,{negative}\n".encode(), "l.csv")
    assert table["relevant"].to_pylist() == [True, False]


def test_match_labels_accepts_an_arrow_table_with_typed_columns():
    table = pa.table({"id": ["1.jpg", "cats/1.jpg"], "label": [7, 7], "relevant": [True, False]})
    labels = match_labels(table, make_items(), SOURCE_ROOT, "labels")
    assert (labels.concepts, labels.targets.tolist()) == (("7",), [[-1], [1]])


@pytest.mark.parametrize(
    "user_id",
    [
        "cats\\1.jpg",
        "./cats/1.jpg",
        ".\\cats\\\\1.jpg",
        " cats/1.jpg\u00a0",
        "/home/ann/photos/cats/1.jpg",
        "file:///home/ann/photos/cats/1.jpg",
        "photos/cats/1.jpg",
        "D:\\Bob\\photos\\cats\\1.jpg",
        "s3://bucket/photos/cats/1.jpg",
    ],
)
def test_match_labels_accepts_equivalent_paths(user_id):
    assert resolve_ids([user_id]) == ["cats/1.jpg"]


def test_match_labels_prefers_exact_matches_and_skips_ambiguous_ids():
    ids = ["\u00e9.jpg", "e\u0301.jpg", "a\\b.jpg", "a/b.jpg", "\u00f6.jpg"]
    assert resolve_ids([*ids, "./\u00e9.jpg", "o\u0308.jpg"], ids) == [*ids, None, "\u00f6.jpg"]


def test_match_labels_infers_a_renamed_source_directory_from_several_paths():
    paths = ["/mnt/old/cats/1.jpg", "/mnt/old/dogs/1.jpg", "/mnt/old/birds/1.jpg"]
    assert resolve_ids(paths) == ["cats/1.jpg", "dogs/1.jpg", None]
    assert resolve_ids(paths[:1]) == [None]  # It could be `cats/1.jpg` or `1.jpg`.


def test_match_labels_does_not_match_a_path_in_another_directory_by_its_suffix():
    assert (
        resolve_ids([f"{SOURCE_ROOT}/birds/1.jpg", "birds/1.jpg", "/tmp/café/2.jpg"]) == [None] * 3
    )
    train_and_test_paths = ["/d/train/a/1.jpg", "/d/train/a/2.jpg", "/d/test/a/1.jpg"]
    assert resolve_ids(train_and_test_paths, ["a/1.jpg", "a/2.jpg"]) == [None] * 3


@given(st.lists(st.text("ab /\\.é#\n", min_size=1), min_size=1, max_size=6, unique=True))
def test_match_labels_matches_any_id_to_itself(ids):
    assert resolve_ids(ids, ids) == ids


def test_match_labels_lets_a_shot_label_override_its_video_label():
    items = make_items(shot_names={SHOT_IDS[2]: "finale"})
    labels = match_label_text(
        f"id,label\n./v.mp4,indoor\n{SOURCE_ROOT}/{SHOT_IDS[1]},sea\nfinale,sea\n", items
    )
    assert labels.positions.tolist() == [4, 5, 6]
    assert labels.targets.tolist() == [[1, -1], [-1, 1], [-1, 1]]
    labels = match_label_text("id,label,relevant\nfinale,a,no\nv.mp4,a,yes\nv.mp4,b,yes\n", items)
    assert labels.targets.tolist() == [[1, 1], [1, 1], [-1, 1]]


def test_match_labels_skips_a_name_shared_by_two_shots():
    items = make_items(shot_names={SHOT_IDS[0]: "take", SHOT_IDS[1]: "take"})
    assert match_label_text("id,label\ntake,a\n1.jpg,a\n", items).unmatched_ids == ["take"]


def test_read_labels_parses_qrels_with_and_without_strata():
    stratified_qrels = "7 0 1.jpg 1 1\n7 0 cats/1.jpg 2 -1\n8 0 cats/1.jpg 3 0\n"
    labels = match_label_text(stratified_qrels, file_name="judgments.txt")
    assert labels.targets.tolist() == [[0, -1], [1, 0]]
    assert labels.strata.tolist() == [[2, 3], [1, 0]]
    assert match_label_text("7 4.5 1.jpg 2\n", file_name="a.qrels").strata.tolist() == [[1]]


@pytest.mark.parametrize(
    ("text", "expected_message"),
    [
        ("id,label\nx.jpg,a\n", "ids in l.csv: 'x.jpg'; first ids in the index: 'cats/1.jpg'"),
        ("id,label,relevant\n1.jpg,a,1\n./1.jpg,a,0\n", r"yes and no for '1.jpg'.*lines 2 and 3"),
        ("id,label,relevant\n1.jpg,a,1\n1.jpg,b,0.5\n", "line 3: relevant is '0.5'"),
        ("id,label\n,a\n", "line 2: the row has a label but no id"),
        ("id,label\n", "has no labels"),
        ("7 0 1.jpg 1 1\n7 0 2.jpg 1\n", "line 2: the line has 4 fields"),
        ("7 0 1.jpg 0 1\n", "line 1: stratum is '0'"),
        ("7 0 1.jpg 1 1\n7 0 1.jpg 2 1\n", "two strata"),
    ],
)
def test_match_labels_reports_invalid_input(text, expected_message):
    with pytest.raises(InvalidInputError, match=expected_message):
        match_label_text(text)


def test_match_labels_raises_for_an_empty_index():
    with pytest.raises(InvalidInputError, match="ids in the index: none"):
        match_label_text("id,label\n/a/b,c\n", make_items([]))


def test_match_labels_rejects_too_many_targets(monkeypatch):
    monkeypatch.setattr("foveal.concepts.labels.MAX_TARGET_COUNT", 3)
    with pytest.raises(
        InvalidInputError, match="2 labeled items times 2 concepts exceeds the limit"
    ):
        match_label_text("id,label\n1.jpg,a\ncats/1.jpg,b\n")


def test_directory_labels_exclude_top_level_items():
    labels = make_directory_labels(make_items(["b/c/1.jpg", "top.jpg", "a/v.mp4#frames=0-9"]))
    assert (labels.positions.tolist(), labels.concepts) == ([0, 2], ("a", "b/c"))
    assert labels.targets.tolist() == [[-1, 1], [1, -1]]
    with pytest.raises(InvalidInputError, match="no item is in a subdirectory"):
        make_directory_labels(make_items(["top.jpg"]))
