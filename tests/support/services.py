"""S3 servers and Dask clusters that run as subprocesses and listen on loopback."""

import os
import shutil
import socket
import subprocess
import sys
import time
import uuid
from pathlib import Path

import fsspec

from foveal.io.filesystems import get_file_system

DASK_COMMAND = [sys.executable, "-m", "dask"]
LOOPBACK = "127.0.0.1"


def find_free_port():
    with socket.socket() as probe:
        probe.bind((LOOPBACK, 0))
        return probe.getsockname()[1]


def wait_until(condition, timeout_seconds=60):
    """Poll `condition()` until it is true, and return its value."""
    deadline = time.monotonic() + timeout_seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.02)
    return result


def is_listening(port, host=LOOPBACK):
    with socket.socket() as probe:
        return probe.connect_ex((host, port)) == 0


def has_mount_namespaces():
    return bool(shutil.which("unshare")) and not subprocess.call(["unshare", "-rm", "true"])


def start_process(command, **options):
    null_streams = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    return subprocess.Popen(list(map(str, command)), **null_streams | options)


def stop_processes(*processes):
    for process in processes:
        process.kill()
        process.wait()


class S3Server:
    """MinIO if `directory` is set, else moto. Only MinIO has authentication and atomic writes."""

    def __init__(self, directory=None, host=LOOPBACK):
        self.directory, self.host, self.port = directory, host, find_free_port()
        self.endpoint = f"http://{host}:{self.port}"
        self.start()

    def start(self):
        command = [sys.executable, "-m", "moto.server", "-H", self.host, "-p", self.port]
        if self.directory:
            command = ["minio", "server", self.directory / "data", "--quiet"]
            command += [
                "--address",
                f"{self.host}:{self.port}",
                "--certs-dir",
                self.directory / "certs",
            ]
        settings = dict.fromkeys(("MINIO_BROWSER", "MINIO_UPDATE", "MINIO_CALLHOME_ENABLE"), "off")
        settings["MINIO_ROOT_USER"] = os.environ["AWS_ACCESS_KEY_ID"]
        settings["MINIO_ROOT_PASSWORD"] = os.environ["AWS_SECRET_ACCESS_KEY"]
        self.process = start_process(command, env=os.environ | settings)
        wait_until(lambda: is_listening(self.port, self.host))

    def stop(self):
        stop_processes(self.process)

    def create_bucket(self, files=None):
        fs = fsspec.filesystem("s3", endpoint_url=self.endpoint, use_listings_cache=False)
        return Bucket(fs, files or {})


class Bucket:
    def __init__(self, fs, files):
        self.fs, self.name = fs, f"test-{uuid.uuid4().hex[:12]}"
        self.url = f"s3://{self.name}"
        fs.mkdir(self.name)
        self.put_objects(files)

    def put_objects(self, files, prefix="photos/"):
        self.fs.pipe({f"{self.name}/{prefix}{name}": data for name, data in files.items()})


def set_s3_endpoint(endpoint, setenv=os.environ.__setitem__):
    """Make this process and its future subprocesses use the S3 server at `endpoint`."""
    setenv("AWS_ENDPOINT_URL", endpoint)
    get_file_system.cache_clear()
    fsspec.get_filesystem_class("s3").clear_instance_cache()


class Cluster:
    """`dask scheduler` and `dask worker`, each in a separate empty working directory."""

    def __init__(self, directory, worker_count=2, host=LOOPBACK, env=None, protocol="tcp"):
        self.directory, self.env = Path(directory), env or {}
        self.host, self.port = host, find_free_port()
        self.address, self.protocol = f"{protocol}://{host}:{self.port}", protocol
        self.workers = []
        self.start_scheduler()
        for _ in range(worker_count):
            self.add_worker()

    def start_scheduler(self):
        listen_options = ["--host", self.host, "--port", self.port, "--protocol", self.protocol]
        self.scheduler = self._start_dask_process(
            [*DASK_COMMAND, "scheduler", *listen_options, *self._make_dashboard_options(self.host)]
        )
        wait_until(lambda: is_listening(self.port, self.host))

    def add_worker(self, env=None, prefix=(), host=LOOPBACK):
        options = ["--host", host, "--protocol", self.protocol, "--nthreads", 1, "--no-nanny"]
        command = [
            *prefix,
            *DASK_COMMAND,
            "worker",
            self.address,
            *options,
            *self._make_dashboard_options(host),
        ]
        self.workers.append(self._start_dask_process(command, env))
        return self.workers[-1]

    def __enter__(self):
        return self

    def __exit__(self, *exception_info):
        stop_processes(*self.workers, self.scheduler)

    def _make_dashboard_options(self, host):
        return ["--no-dashboard", "--dashboard-address", f"{host}:0"]

    def _start_dask_process(self, command, env=None):
        working_directory = self.directory / uuid.uuid4().hex
        working_directory.mkdir(parents=True)
        temporary_setting = {"DASK_TEMPORARY_DIRECTORY": str(working_directory)}
        return start_process(
            command,
            cwd=working_directory,
            env=os.environ | temporary_setting | self.env | (env or {}),
        )
