"""Indexing runs with a concurrent writer or an interruption in each phase."""

import shutil
import tempfile
from contextlib import suppress
from functools import partial
from pathlib import Path

import pytest
from hypothesis import Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, rule, run_state_machine_as_test

import foveal
from foveal.errors import InvalidInputError
from tests.storage.injection import INDEXING_PHASES, inject_before_call, raise_interrupt
from tests.support.collections import make_class_files, make_jpeg, write_files
from tests.support.reference import assert_same_contents


def inject_into_phase(phase, action):
    """Run `action` before `phase`; for extraction, after its first partition."""
    return inject_before_call(*INDEXING_PHASES[phase], action, 2 if phase == "extract" else 1)


def assert_index_matches_source(source, index_root):
    fresh_root = Path(tempfile.mkdtemp(dir=index_root.parent))
    foveal.index(source, fresh_root, like=index_root)
    assert_same_contents(foveal.open(index_root), foveal.open(fresh_root))
    assert not foveal.open(index_root).verify().damaged


@pytest.mark.parametrize("recipe", ["sacm", "standard"])
def test_index_reuses_the_finished_partitions_of_an_interrupted_run(photos, index_root, recipe):
    extraction_function = INDEXING_PHASES["extract"]
    with (
        inject_before_call(*extraction_function, raise_interrupt, 3),
        pytest.raises(KeyboardInterrupt),
    ):
        foveal.index(photos, index_root, recipe=recipe, partition_size=8)
    with pytest.raises(InvalidInputError, match="no snapshot yet"):
        foveal.open(index_root)
    expected_file_count = 8
    if recipe == "sacm":  # With a vocabulary, the change would also affect its sample.
        write_files(photos, {"blue/000.jpg": make_jpeg(1)})
        expected_file_count += 1
    with inject_before_call(*extraction_function, lambda: None) as calls:
        assert foveal.index(photos, index_root, recipe=recipe).added == 24
    assert sum(len(files) for *_, files in calls) == expected_file_count
    assert_index_matches_source(photos, index_root)


@pytest.mark.parametrize("phase", INDEXING_PHASES)
@pytest.mark.parametrize("operation", ["index", "compact", "gc", "train", "weights", "restore"])
def test_index_keeps_its_changes_and_those_of_a_concurrent_commit(
    index, photos, index_root, phase, operation
):
    foveal.index(write_files(photos, {"early.jpg": make_jpeg(1)}), index_root)
    write_files(photos, {"red/000.jpg": make_jpeg(2), "a.jpg": make_jpeg(3), "b.jpg": make_jpeg(4)})
    actions = {
        "index": lambda: foveal.index(write_files(photos, {"late.jpg": make_jpeg(5)}), index_root),
        "compact": lambda: foveal.open(index_root).compact(),
        "gc": lambda: [foveal.open(index_root).gc(keep_days=0, grace_hours=0) for _ in range(2)],
        "train": lambda: foveal.open(index_root).train("colors"),
        "weights": lambda: foveal.open(index_root).set_weights({"cm": 7}),
        "restore": lambda: foveal.restore(index_root, 1),
    }
    with inject_into_phase(phase, actions[operation]):
        foveal.index(photos, index_root, partition_size=2)
    assert_index_matches_source(photos, index_root)
    latest_index = foveal.open(index_root)
    assert any(snapshot["operation"].startswith(operation) for snapshot in latest_index.history())
    assert ("colors" in latest_index.info()["models"]) == (operation == "train")
    assert (latest_index.recipe.get_block("cm").weight == 7) == (operation == "weights")


@pytest.mark.parametrize("phase", INDEXING_PHASES)
def test_first_run_reuses_the_snapshot_of_a_concurrent_first_run(
    photos, index_root, minimal_recipe, phase
):
    run_indexing = partial(
        foveal.index, photos, index_root, recipe=minimal_recipe, partition_size=8
    )
    with inject_into_phase(phase, run_indexing):
        assert run_indexing().items == 24
    assert len(foveal.open(index_root).history()) == 1
    assert_index_matches_source(photos, index_root)


class IndexStateMachine(RuleBasedStateMachine):
    """After any operations, the latest snapshot is valid and one more run equals a fresh index."""

    def __init__(self, template_root):
        super().__init__()
        self.directory = Path(tempfile.mkdtemp())
        self.source = write_files(self.directory / "photos", make_class_files(2))
        self.root = self.directory / "index"
        foveal.index(self.source, self.root, like=template_root)

    @rule(file_number=st.integers(0, 7), seed=st.none() | st.integers(0, 50))
    def write_file(self, file_number, seed):
        content = b"corrupt" if seed is None else make_jpeg(seed)
        write_files(self.source, {f"red/00{file_number}.jpg": content})

    @rule(file_number=st.integers(0, 7))
    def delete_file(self, file_number):
        (self.source / f"red/00{file_number}.jpg").unlink(missing_ok=True)

    @rule(partition_size=st.integers(1, 3))
    def run_indexing(self, partition_size):
        foveal.index(self.source, self.root, partition_size=partition_size)

    @rule(phase=st.sampled_from(list(INDEXING_PHASES)), partition_size=st.integers(1, 3))
    def interrupt_indexing(self, phase, partition_size):
        with inject_into_phase(phase, raise_interrupt), suppress(KeyboardInterrupt):
            self.run_indexing(partition_size)

    @rule()
    def compact_index(self):
        foveal.open(self.root).compact()

    @rule(keep_days=st.sampled_from([0, 30]))
    def collect_garbage(self, keep_days):
        foveal.open(self.root).gc(keep_days, grace_hours=0)

    @invariant()
    def assert_snapshot_is_valid(self):
        index = foveal.open(self.root)
        assert not index.verify().damaged
        assert len(index.table()["id"].unique()) == len(index)

    def teardown(self):
        foveal.index(self.source, self.root)
        assert_index_matches_source(self.source, self.root)
        shutil.rmtree(self.directory)


def test_index_equals_a_new_index_after_any_sequence_of_operations(photos, index_root):
    foveal.index(photos, index_root)
    # Shrinking a failure would take many minutes.
    hypothesis_settings = settings(max_examples=12, stateful_step_count=25, phases=[Phase.generate])
    run_state_machine_as_test(partial(IndexStateMachine, index_root), settings=hypothesis_settings)
