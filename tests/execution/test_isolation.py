"""Files whose decoder crashes, loops, blocks or runs out of memory."""

import json
import subprocess
import time

import psutil
import pytest

import foveal
from foveal.errors import TransientError
from foveal.execution import isolation
from tests.execution.startup_code import make_startup_environment
from tests.support import command
from tests.support.collections import make_jpeg, write_files
from tests.support.reference import assert_same_contents
from tests.support.services import wait_until

FAULTY_FILE, FAULT_MARKER = "green/003.jpg", b"inject a fault"
# In a decoder subprocess, this runs the code in the file `fault.py` before it decodes an image that
# ends in FAULT_MARKER, and records each such attempt.
FAULT_INJECTION_CODE = """
import os, pathlib, signal, sys, time
if "isolation" in " ".join(sys.orig_argv):
    from foveal.media import images
    directory, read_image = pathlib.Path({directory!r}), images.read_image

    def read_image_with_fault(file, *arguments):
        if file.read().endswith({marker!r}):
            with open(directory / "attempts", "a") as attempts:
                attempts.write("x")
            exec((directory / "fault.py").read_text(), globals())
        file.seek(0)
        return read_image(file, *arguments)

    images.read_image = read_image_with_fault
"""
CRASH_CODE = "os.kill(os.getpid(), signal.SIGSEGV)"


class FaultInjector:
    """Rewrites FAULTY_FILE in `photos`, and sets the code that runs before it is decoded."""

    def __init__(self, photos, directory):
        self._photos, self._directory = photos, directory

    def change_file(self, seed):
        write_files(self._photos, {FAULTY_FILE: make_jpeg(seed) + FAULT_MARKER})

    def set_fault(self, code):
        write_files(self._directory, {"fault.py": code.encode(), "attempts": b""})

    @property
    def attempt_count(self):
        return (self._directory / "attempts").stat().st_size


@pytest.fixture
def injector(index, photos, tmp_path, monkeypatch):
    code = FAULT_INJECTION_CODE.format(directory=str(tmp_path), marker=FAULT_MARKER)
    for name, value in make_startup_environment(tmp_path, code).items():
        monkeypatch.setenv(name, value)
    monkeypatch.setattr(isolation, "get_available_memory", lambda: 8 << 30)
    injector = FaultInjector(photos, tmp_path)
    injector.change_file(seed=1)
    return injector


@pytest.mark.parametrize(
    ("fault", "expected_attempt_count", "expected_reason"),
    [
        (CRASH_CODE, 2, "it crashed its decoder (SIGSEGV)"),
        ("os.kill(os.getpid(), 35)", 2, "it crashed its decoder (exit status -35)"),
        ("while True: pass", 1, "its decoder timed out after 1 s without progress"),
    ],
    ids=["crash", "unnamed signal", "loop"],
)
def test_faulty_file_keeps_its_rows_and_is_retried_on_change_or_request(
    injector, index, photos, index_root, fault, expected_attempt_count, expected_reason
):
    injector.set_fault(fault)
    report = foveal.index(photos, index_root, timeout=1)
    assert (report.failed, report.retryable) == (1, 0)
    assert report.examples["failed"] == [f"{FAULTY_FILE}: {expected_reason}"]
    assert_same_contents(foveal.open(index_root), index)
    assert foveal.index(photos, index_root, timeout=1).failed == 1
    assert injector.attempt_count == expected_attempt_count

    injector.change_file(seed=2)
    assert foveal.index(photos, index_root, timeout=1).failed == 1
    assert injector.attempt_count == 2 * expected_attempt_count

    injector.set_fault("")
    report = foveal.index(photos, index_root, retry_failed=True)
    assert (report.changed, report.failed) == (1, 0)


@pytest.mark.parametrize(
    ("fault", "expected_reason"),
    [
        ("time.sleep(600)", "its decoder timed out after 2 s"),
        ("os.kill(os.getpid(), signal.SIGKILL)", "its decoder was killed (SIGKILL)"),
        ("raise MemoryError", "not enough memory"),
    ],
    ids=["blocked", "killed", "out of memory"],
)
def test_transient_fault_keeps_the_rows_and_is_retried_by_the_next_run(
    injector, index, photos, index_root, fault, expected_reason
):
    injector.set_fault(fault)
    report = foveal.index(photos, index_root, timeout=2)
    assert_same_contents(foveal.open(index_root), index)
    assert (report.failed, report.retryable) == (1, 1)
    assert report.examples["failed"][0].startswith(f"{FAULTY_FILE}: {expected_reason}")
    injector.set_fault("")
    report = foveal.index(photos, index_root)
    assert (report.changed, report.failed) == (1, 0)


def test_file_is_indexed_after_a_single_decoder_crash(injector, photos, index_root):
    injector.set_fault(f"if (directory / 'attempts').read_text() == 'x': {CRASH_CODE}")
    report = foveal.index(photos, index_root)
    assert (report.changed, report.failed, injector.attempt_count) == (1, 0, 2)


def test_crash_with_little_available_memory_is_retryable(injector, photos, index_root, monkeypatch):
    monkeypatch.setattr(isolation, "get_available_memory", lambda: 200 << 20)
    injector.set_fault(CRASH_CODE)
    assert foveal.index(photos, index_root).retryable == 1


def test_memory_error_replaces_the_subprocess_before_the_next_file(injector, photos, index_root):
    # Like a library that caches a failed import, the decoder fails from then on.
    injector.set_fault("read_image = None\nraise MemoryError")
    write_files(photos, {f"{name}/new.jpg": make_jpeg(3) for name in ("blue", "green", "red")})
    report = foveal.index(photos, index_root)
    assert (report.added, report.failed, report.retryable) == (3, 1, 1)
    assert injector.attempt_count == 2  # The second attempt may use all available memory.


def test_crash_on_a_worker_fails_only_that_file(injector, photos, tmp_path, minimal_recipe):
    injector.set_fault(CRASH_CODE)
    report = foveal.index(photos, tmp_path / "new", recipe=minimal_recipe, workers=1)
    assert (report.added, report.failed) == (23, 1)
    assert report.examples["failed"] == [f"{FAULTY_FILE}: it crashed its decoder (SIGSEGV)"]


def test_suspending_a_run_for_longer_than_the_timeout_causes_no_failure(
    injector, photos, index_root, tmp_path
):
    injector.set_fault("while not (directory / 'resumed').exists(): time.sleep(0.05)")
    arguments = ["index", photos, "--to", index_root, "--workers", "1", "--timeout", "3", "--json"]
    with psutil.Popen([*command.FOVEAL_COMMAND, *arguments], stdout=subprocess.PIPE) as run:
        wait_until(lambda: injector.attempt_count)
        processes = [run, *run.children(recursive=True)]
        try:
            for process in processes:
                process.suspend()
            time.sleep(4)
        finally:
            for process in processes:
                process.resume()
        time.sleep(0.5)  # The parent must poll a decoder that still shows no progress.
        (tmp_path / "resumed").touch()
        report = json.load(run.stdout)
    assert (report["changed"], report["failed"], injector.attempt_count) == (1, 0, 1)


def test_index_raises_if_the_subprocess_exits_repeatedly_before_decoding(
    photos, index_root, tmp_path, minimal_recipe, monkeypatch
):
    for name, value in make_startup_environment(tmp_path, "import os; os._exit(9)").items():
        monkeypatch.setenv(name, value)
    with pytest.raises(TransientError, match=r"keeps dying.*exit status 9"):
        foveal.index(photos, index_root, recipe=minimal_recipe)
