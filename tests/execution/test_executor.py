"""Ordering, backpressure and retries.

The tasks are nested functions, because a worker process cannot import this module.
"""

import os
import time
from functools import partial

import dask
import pytest

import foveal
from foveal.errors import ClusterError, StorageUnavailableError
from foveal.execution import dask_executor
from foveal.execution.executor import Executor


@pytest.fixture
def executor(client):
    """A Dask executor with two slots."""
    with foveal.computing(client=client) as execution:
        yield execution.get_executor(0)


@pytest.fixture
def short_retry_delays(monkeypatch):
    monkeypatch.setattr(dask_executor, "_STORAGE_RETRY_DELAYS_SECONDS", (0.01, 0.02))


def make_failing_task(log_directory, error, failure_count):
    """Return a task that raises `error` in its first `failure_count` calls with each argument."""

    def return_or_raise(number):
        with open(log_directory / f"calls-{number}", "a") as log:
            log.write("x")
            if log.tell() <= failure_count:
                raise error
        return number

    return return_or_raise


def count_calls(log_directory, number):
    return (log_directory / f"calls-{number}").stat().st_size


@pytest.mark.parametrize("task_count", [1, 8, 9, 100])
@pytest.mark.parametrize("is_inline", [True, False], ids=["inline", "dask"])
def test_reduce_combines_every_result_in_order(request, is_inline, task_count):
    def concatenate_lists(*lists):
        return [number for numbers in lists for number in numbers]

    executor = Executor() if is_inline else request.getfixturevalue("executor")
    futures = (executor.submit(partial(list, [number])) for number in range(task_count))
    combined = executor.get_result(executor.reduce(concatenate_lists, futures))
    assert combined == list(range(task_count))


def test_iterate_results_bounds_the_tasks_in_flight_behind_a_slow_task(executor):
    submitted_numbers = []

    def return_number(number):
        time.sleep(0.5 if number == 0 else 0)
        return number

    def submit_tasks():
        for number in range(40):
            submitted_numbers.append(number)
            yield executor.submit(partial(return_number, number))

    in_flight_counts = []
    for expected, result in enumerate(executor.iterate_results(submit_tasks())):
        assert result == expected
        in_flight_counts.append(len(submitted_numbers) - expected)
    assert len(in_flight_counts) == 40
    assert max(in_flight_counts) == 2 * executor.slot_count + 2


def test_map_releases_finished_tasks_on_the_scheduler(client, executor):
    stored_task_counts = []

    def generate_arguments():
        for number in range(150):
            stored_task_counts.append(len(client.cluster.scheduler.tasks))
            yield number

    assert executor.map(abs, generate_arguments()) == list(range(150))
    assert max(stored_task_counts) < 40


@pytest.mark.usefixtures("short_retry_delays")
def test_storage_outage_is_retried_twice_for_each_task(executor, tmp_path, caplog):
    task = make_failing_task(tmp_path, StorageUnavailableError("outage"), failure_count=2)
    assert executor.map(task, range(4)) == [0, 1, 2, 3]
    assert [count_calls(tmp_path, number) for number in range(4)] == [3] * 4
    assert "Retrying" in caplog.text


@pytest.mark.usefixtures("short_retry_delays")
def test_storage_error_in_an_input_task_is_retried(executor, tmp_path):
    task = make_failing_task(tmp_path, StorageUnavailableError("outage"), failure_count=1)
    assert executor.get_result(executor.submit(str, executor.submit(partial(task, 7)))) == "7"


@pytest.mark.usefixtures("short_retry_delays")
@pytest.mark.parametrize(
    ("error_class", "expected_call_count"), [(StorageUnavailableError, 3), (ValueError, 1)]
)
def test_persistent_error_is_raised_and_only_a_storage_error_is_retried(
    executor, tmp_path, error_class, expected_call_count
):
    with pytest.raises(error_class, match="persistent"):
        executor.map(make_failing_task(tmp_path, error_class("persistent"), 99), [0])
    assert count_calls(tmp_path, 0) == expected_call_count


def test_killed_worker_resubmits_the_task_up_to_a_limit(tmp_path, monkeypatch):
    def exit_unless_marked(marker):
        if marker.exists():
            return "finished"
        if marker.parent.exists():
            marker.touch()
        os._exit(1)

    monkeypatch.setattr(dask_executor, "_MAX_WORKER_DEATHS", 1)
    # With this setting, Dask raises KilledWorker at the first death.
    settings = {"distributed.scheduler.allowed-failures": 0}
    with dask.config.set(settings), foveal.computing(workers=1) as execution:
        executor = execution.get_executor(0)
        assert executor.map(exit_unless_marked, [tmp_path / "marker"]) == ["finished"]
        with pytest.raises(ClusterError, match="workers keep dying"):
            executor.map(exit_unless_marked, [tmp_path / "missing" / "marker"])
