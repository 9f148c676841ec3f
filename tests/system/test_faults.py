"""One trial of each fault in `faults.py`."""

import os

import pytest

from tests.system.faults import FAULTS, run_trials


@pytest.mark.timeout(600)
@pytest.mark.usefixtures("minio")
def test_no_fault_loses_or_duplicates_an_item(tmp_path, monkeypatch):
    # `run_trials` changes this variable, and monkeypatch restores it afterward.
    monkeypatch.setenv("AWS_ENDPOINT_URL", os.environ["AWS_ENDPOINT_URL"])
    assert run_trials(tmp_path, len(FAULTS), seed=1).total() == len(FAULTS)
