import numpy as np
import pyarrow as pa
from hypothesis import given
from hypothesis import strategies as st

from foveal.extraction.partitioning import partition_files


def make_partitions(file_seconds, slot_count, max_file_count=None):
    files = pa.table({"file": [f"{number:05d}" for number in range(len(file_seconds))]})
    return partition_files(files, np.array(file_seconds), slot_count, max_file_count)


@given(
    st.lists(st.floats(1e-4, 100), min_size=1, max_size=200), st.integers(1, 9), st.integers(1, 50)
)
def test_partition_files_assigns_each_file_once(file_seconds, slot_count, max_file_count):
    partitions = make_partitions(file_seconds, slot_count, max_file_count)
    assert sorted(np.concatenate(partitions)) == list(range(len(file_seconds)))
    assert all(0 < len(partition) <= max_file_count for partition in partitions)


def test_partition_files_puts_long_files_first_and_balances_the_others():
    file_seconds = np.array([0.01] * 1000 + [60.0, 300.0] + [0.01] * 3000)
    partition_seconds = [
        file_seconds[partition].sum() for partition in make_partitions(file_seconds, slot_count=2)
    ]
    assert partition_seconds[:2] == [300, 60]
    assert max(partition_seconds[2:-1]) < 1.01 * min(partition_seconds[2:-1])
