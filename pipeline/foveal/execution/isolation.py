"""Runs decoders in a subprocess, so that a file that crashes or hangs one affects only itself.

The subprocess records in shared memory which file it is decoding. If it dies, makes no progress
or runs out of memory, the call is repeated in a new subprocess, with that file marked as faulty.
"""

import atexit
import fcntl
import mmap
import os
import resource
import signal
import struct
import subprocess
import sys
import tempfile
import threading
import time
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from multiprocessing.connection import Connection, Pipe
from typing import Any, NamedTuple, TypeVar

import psutil

from foveal.errors import TransientError
from foveal.execution.memory import get_available_memory

Result = TypeVar("Result")

#: The environment of a process that has one CPU. The malloc thresholds stop glibc from unmapping
#: and then faulting in every array over 128 kB. Arrow uses that heap instead of a second one.
SINGLE_THREAD_ENVIRONMENT = {
    "OMP_NUM_THREADS": "1",
    "OPENBLAS_NUM_THREADS": "1",
    "MKL_NUM_THREADS": "1",
    "OPENCV_FOR_THREADS_NUM": "1",
    "ARROW_DEFAULT_MEMORY_POOL": "system",
    "MALLOC_MMAP_THRESHOLD_": str(32 << 20),
    "MALLOC_TRIM_THRESHOLD_": str(64 << 20),
}
_IDLE_TIMEOUT_SECONDS = 60
_POLL_INTERVAL_SECONDS = 0.25
_MAX_UNATTRIBUTED_DEATHS = 3
_OUT_OF_MEMORY_EXIT_STATUS = 75
# A decoder may allocate this fraction of the available memory, and at least the minimum.
_DECODER_MEMORY_FRACTION, _MIN_DECODER_BYTES = 0.75, 128 << 20
# Decoders that run concurrently divide that amount by the CPU count, down to this size.
_MIN_CONCURRENT_DECODER_BYTES = 512 << 20
# With less available memory than this, a crash may be a failed allocation.
_LOW_MEMORY_THRESHOLD_BYTES = 2 << 30
# The shared state: the file number (-1 for none), its timeout (0 for none) and a heartbeat count.
_SHARED_STATE = struct.Struct("qdq")
_idle_subprocesses: list["_DecoderSubprocess"] = []


class DecoderFault(NamedTuple):
    reason: str
    #: Whether the machine may be the cause rather than the file, so that a retry may succeed.
    is_transient: bool


class DecodeWatchdog:
    """Runs in the subprocess, reports the current file, and limits the decoder's resources."""

    def __init__(self, shared_state: mmap.mmap) -> None:
        self._shared_state = shared_state
        self._file_number, self._timeout_seconds, self._heartbeat_count = -1, 0.0, 0
        self._original_limits = resource.getrlimit(resource.RLIMIT_DATA)
        self._memory_limit, self._memory_limit_time = 0, -float("inf")
        #: The files that stopped an earlier subprocess, by number. They must not be decoded.
        self.faults: dict[int, DecoderFault] = {}
        #: Whether to decode with all available memory, while no other such decoder runs.
        self.is_exclusive = False

    def set_current_file(self, file_number: int) -> None:
        """Attribute any crash from now on to `file_number`, or with -1 to no file."""
        self._file_number = file_number
        self.send_heartbeat()

    def send_heartbeat(self) -> None:
        """Report progress, which restarts the timeout."""
        self._heartbeat_count += 1
        state = self._file_number, self._timeout_seconds, self._heartbeat_count
        _SHARED_STATE.pack_into(self._shared_state, 0, *state)

    @contextmanager
    def set_timeout(self, timeout_seconds: float) -> Iterator[None]:
        """Within a `with` block, allow `timeout_seconds` between heartbeats; 0 is no timeout."""
        outer_timeout, self._timeout_seconds = self._timeout_seconds, timeout_seconds
        self.send_heartbeat()
        try:
            yield
        finally:
            self._timeout_seconds = outer_timeout
            self.send_heartbeat()

    @contextmanager
    def limit_memory(self) -> Iterator[None]:
        """Within a `with` block, make an allocation fail before it exhausts the memory.

        Otherwise the kernel would kill a process, and Kubernetes the whole container.

        A MemoryError ends this subprocess. imagecodecs and pillow-heif cache an import that failed
        for lack of memory, and would then report valid files as undecodable.
        """
        soft_limit, hard_limit = self._original_limits
        with self._lock_machine_memory() if self.is_exclusive else nullcontext():
            limit = self._get_memory_limit()
            if soft_limit == resource.RLIM_INFINITY or limit < soft_limit:
                resource.setrlimit(resource.RLIMIT_DATA, (limit, hard_limit))
            try:
                yield
            except MemoryError:
                os._exit(_OUT_OF_MEMORY_EXIT_STATUS)
            finally:
                resource.setrlimit(resource.RLIMIT_DATA, self._original_limits)

    def _get_memory_limit(self) -> int:
        if self.is_exclusive or time.monotonic() - self._memory_limit_time > _POLL_INTERVAL_SECONDS:
            allowed_bytes = max(
                _DECODER_MEMORY_FRACTION * get_available_memory(), _MIN_DECODER_BYTES
            )
            if not self.is_exclusive:
                concurrent_bytes = allowed_bytes / (os.cpu_count() or 1)
                allowed_bytes = min(
                    allowed_bytes, max(concurrent_bytes, _MIN_CONCURRENT_DECODER_BYTES)
                )
            used_bytes = getattr(psutil.Process().memory_info(), "data", sys.maxsize // 2)
            self._memory_limit = used_bytes + int(allowed_bytes)
            self._memory_limit_time = time.monotonic()
        return self._memory_limit

    @contextmanager
    def _lock_machine_memory(self) -> Iterator[None]:
        """Hold an advisory lock on the temporary directory, which a machine's decoders share."""
        descriptor = os.open(tempfile.gettempdir(), os.O_RDONLY)
        try:
            with self.set_timeout(0), suppress(OSError):  # Some file systems have no such locks.
                fcntl.flock(descriptor, fcntl.LOCK_EX)
            yield
        finally:
            os.close(descriptor)


def run_isolated(function: Callable[..., Result], *arguments: Any) -> Result:
    """Return `function(watchdog, *arguments)`, called in a subprocess with a `DecodeWatchdog`."""
    faults: dict[int, DecoderFault] = {}
    crashed_file_numbers: list[int] = []
    is_exclusive = False
    while True:
        process = _acquire_subprocess()
        try:
            process.connection.send((function, faults, is_exclusive, arguments))
            if timeout_fault := process.wait_for_reply():
                faults[process.stop_process()[0]] = timeout_fault
                continue
            is_error, result = process.connection.recv()
        except (EOFError, OSError):
            file_number, exit_status = process.stop_process(has_exited=True)
        except BaseException:
            process.stop_process()
            raise
        else:
            _idle_subprocesses.append(process)
            if is_error:
                raise result
            return result
        if exit_status == _OUT_OF_MEMORY_EXIT_STATUS and not is_exclusive:
            is_exclusive = True
            continue
        crashed_file_numbers.append(file_number)
        fault = _classify_crash(exit_status)
        if crashed_file_numbers.count(-1) == _MAX_UNATTRIBUTED_DEATHS:
            raise TransientError(f"the decoding process keeps dying: {fault.reason}")
        # One crash may have a cause other than the file, so the file gets a second attempt.
        is_repeated = crashed_file_numbers.count(file_number) > 1
        if file_number >= 0 and (is_repeated or exit_status == _OUT_OF_MEMORY_EXIT_STATUS):
            faults[file_number] = fault


@atexit.register
def stop_idle_subprocesses() -> None:
    """End the subprocesses that this process keeps for later calls of `run_isolated`."""
    while _idle_subprocesses:
        _idle_subprocesses.pop().stop_process()


def _classify_crash(exit_status: int) -> DecoderFault:
    if exit_status == _OUT_OF_MEMORY_EXIT_STATUS:
        return DecoderFault("not enough memory to decode it", True)
    signal_names = {-member: member.name for member in signal.Signals}
    cause = signal_names.get(exit_status, f"exit status {exit_status}")
    if -exit_status in (signal.SIGKILL, signal.SIGTERM):
        return DecoderFault(f"its decoder was killed ({cause}), possibly for lack of memory", True)
    is_memory_low = get_available_memory() < _LOW_MEMORY_THRESHOLD_BYTES
    return DecoderFault(f"it crashed its decoder ({cause})", is_memory_low)


def _acquire_subprocess() -> "_DecoderSubprocess":
    with suppress(IndexError):  # Another thread may remove the last idle one at any time.
        while True:
            process = _idle_subprocesses.pop()
            if process.is_reusable():
                return process
            process.stop_process()
    return _DecoderSubprocess()


class _DecoderSubprocess:
    def __init__(self) -> None:
        self.connection, child_connection = Pipe()
        self._environment = os.environ | SINGLE_THREAD_ENVIRONMENT
        with child_connection, tempfile.TemporaryFile() as state_file:
            state_file.write(_SHARED_STATE.pack(-1, 0, 0))
            state_file.flush()
            self._shared_state = mmap.mmap(state_file.fileno(), 0)
            descriptors = child_connection.fileno(), state_file.fileno()
            # Dask's workers are daemonic, so `multiprocessing` would refuse to start a child.
            self._process = psutil.Popen(
                [sys.executable, "-P", "-c", f"import {__name__} as m; m.serve_calls{descriptors}"],
                stdin=subprocess.PIPE,
                stdout=subprocess.DEVNULL,
                pass_fds=descriptors,
                env=self._environment,
                start_new_session=True,
            )

    def is_reusable(self) -> bool:
        is_alive = self._process.poll() is None
        return is_alive and self._environment == os.environ | SINGLE_THREAD_ENVIRONMENT

    def wait_for_reply(self) -> DecoderFault | None:
        """Wait until the subprocess replies or dies. Return a fault if it times out instead.

        Time is counted in polls and not by the clock, so a suspended machine causes no timeout.
        """
        last_state, stalled_seconds, start_cpu_seconds = None, 0.0, 0.0
        while not self.connection.poll(_POLL_INTERVAL_SECONDS):
            state = _SHARED_STATE.unpack(self._shared_state)
            _, timeout_seconds, _ = state
            try:
                status, cpu_seconds = self._process.status(), sum(self._process.cpu_times()[:2])
            except psutil.NoSuchProcess:  # It has just died, which the connection will report.
                break
            if state != last_state or status == psutil.STATUS_STOPPED:
                last_state, stalled_seconds, start_cpu_seconds = state, 0.0, cpu_seconds
                continue
            stalled_seconds += _POLL_INTERVAL_SECONDS
            busy_seconds = cpu_seconds - start_cpu_seconds
            # On a busy machine, a runnable decoder's timeout is measured in CPU time.
            is_starved = status == psutil.STATUS_RUNNING and busy_seconds < timeout_seconds
            if 0 < timeout_seconds <= stalled_seconds and not is_starved:
                # A decoder that was mostly blocked may have been swapping.
                was_blocked = busy_seconds < timeout_seconds / 4
                reason = f"its decoder timed out after {timeout_seconds:g} s without progress"
                return DecoderFault(reason, was_blocked)
        return None

    def stop_process(self, has_exited: bool = False) -> tuple[int, int]:
        """End the subprocess. Return the file that it was decoding, and its exit status."""
        if not has_exited:
            with suppress(psutil.NoSuchProcess):
                self._process.kill()
        exit_status = self._process.wait()
        self._process.stdin.close()
        self.connection.close()
        return _SHARED_STATE.unpack(self._shared_state)[0], exit_status


def serve_calls(socket_descriptor: int, state_descriptor: int) -> None:
    """Run the calls that the parent sends. This is the main function of the subprocess."""
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    connection = Connection(socket_descriptor)
    watchdog = DecodeWatchdog(mmap.mmap(state_descriptor, 0))
    with suppress(EOFError, ConnectionError):
        while connection.poll(_IDLE_TIMEOUT_SECONDS):
            function, watchdog.faults, watchdog.is_exclusive, arguments = connection.recv()
            try:
                reply = False, function(watchdog, *arguments)
            except Exception as error:
                error.add_note(traceback.format_exc())
                reply = True, error
            watchdog.set_current_file(-1)
            connection.send(reply)
            del reply, arguments
    os._exit(0)


def _exit_with_parent() -> None:
    os.read(sys.stdin.fileno(), 1)  # This returns when the parent's end of the pipe closes.
    os._exit(0)
