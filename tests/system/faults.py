"""Indexing with a fault at a random time: `python -m tests.system.faults [TRIALS] [SEED]`.

Each trial changes the source, starts the command and injects one fault. The latest snapshot must
then be valid and contain exactly the old or the new source, and one more run must index the new
source. `minio` must be on the PATH.
"""

import argparse
import random
import shutil
import subprocess
import tempfile
import time
from collections import Counter
from itertools import cycle, islice
from pathlib import Path

import numpy as np

import foveal
from tests.support.collections import MINIMAL_RECIPE, make_jpeg, write_files
from tests.support.command import FOVEAL_COMMAND
from tests.support.reference import read_contents
from tests.support.services import (
    Cluster,
    S3Server,
    has_mount_namespaces,
    set_s3_endpoint,
    stop_processes,
)

FAULTS = ("client", "worker", "scheduler", "outage", "two_writers", "gc", "full_disk")
IMAGE_COUNT = 60
# This copies the index to a file system with `free_kb` kB free, indexes there and copies it back.
SMALL_DISK_SCRIPT = """
index=$0 mount_point=$1 free_kb=$2; shift 2
mount -t tmpfs -o size=$(( $(du -sk "$index" | cut -f1) + free_kb ))k none "$mount_point"
cp -a "$index/." "$mount_point"; "$@" --to "$mount_point"; status=$?
rm -r "$index"; cp -a "$mount_point" "$index"; exit $status
"""


def start_process(command):
    return subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True)


class TrialRunner:
    """Keeps a source on S3, and one index of it on S3 and one on disk.

    The state of the source is a dictionary from each file's name to the number of its image.
    """

    def __init__(self, directory, server, cluster, seed):
        self.directory, self.server, self.cluster = directory, server, cluster
        self.rng, self.bucket = random.Random(seed), server.create_bucket()
        self.source = f"{self.bucket.url}/photos"
        self.remote_root, self.local_root = f"{self.bucket.url}/index", str(directory / "index")
        self.images = [make_jpeg(number) for number in range(IMAGE_COUNT)]
        recipe = directory / "minimal.toml"
        recipe.write_text(MINIMAL_RECIPE)
        all_images = {f"{number:02d}": image for number, image in enumerate(self.images)}
        reference_root = directory / "reference"
        foveal.index(write_files(directory / "images", all_images), reference_root, recipe=recipe)
        _, self.expected_blocks = read_contents(foveal.open(reference_root))
        self.source_state, self.indexed_state_by_root = {}, {}
        for index_root in (self.local_root, self.remote_root):
            self.change_source()
            foveal.index(self.source, index_root, recipe=recipe)
            self.indexed_state_by_root[index_root] = dict(self.source_state)
        for _ in range(2):  # The second run excludes worker start-up, so its duration is typical.
            self.change_source()
            start_time = time.monotonic()
            assert self.start_on_cluster().wait() == 0
            self.run_seconds = time.monotonic() - start_time
        self.indexed_state_by_root[self.remote_root] = dict(self.source_state)

    def change_source(self):
        """Delete a tenth of the files, and add or replace up to 50."""
        for name in self.rng.sample(sorted(self.source_state), len(self.source_state) // 10):
            self.bucket.fs.rm_file(f"{self.bucket.name}/photos/{name}")
            del self.source_state[name]
        changes = {
            f"{self.rng.randrange(100)}.jpg": self.rng.randrange(IMAGE_COUNT) for _ in range(50)
        }
        self.bucket.put_objects({name: self.images[number] for name, number in changes.items()})
        self.source_state |= changes

    def start_on_cluster(self):
        options = ["--scheduler", self.cluster.address, "--partition-size", "3"]
        return start_process(
            [*FOVEAL_COMMAND, "index", self.source, "--to", self.remote_root, *options]
        )

    def start_on_small_disk(self):
        mount_point = self.directory / "small-disk"
        mount_point.mkdir(exist_ok=True)
        script_arguments = self.local_root, mount_point, str(self.rng.randrange(4, 700))
        wrapper = ["unshare", "-rm", "sh", "-c", SMALL_DISK_SCRIPT, *script_arguments]
        return start_process(
            [*wrapper, *FOVEAL_COMMAND, "index", self.source, "--partition-size", "20"]
        )

    def has_state(self, index_root, state):
        """Return whether the index at `index_root` has exactly the ids and features of `state`."""
        ids, blocks = read_contents(foveal.open(index_root))
        if ids != sorted(state):
            return False
        image_numbers = [state[item_id] for item_id in ids]
        return all(
            np.array_equal(vectors, self.expected_blocks[name][image_numbers])
            for name, vectors in blocks.items()
        )

    def run_trial(self, fault):
        """Inject `fault` into a run, check the index, and return the exit status of that run."""
        self.change_source()
        if fault == "full_disk":
            index_root, process = self.local_root, self.start_on_small_disk()
        else:
            index_root, process = self.remote_root, self.start_on_cluster()
            time.sleep(self.rng.uniform(0.2, 1.0) * self.run_seconds)
            self.inject_fault(fault, process)
        _, stderr = process.communicate(timeout=240)
        assert "Traceback" not in stderr, stderr
        assert process.returncode in (0, 1, 3, -9), stderr
        assert not foveal.open(index_root).verify().damaged
        previous_state = self.indexed_state_by_root[index_root]
        if process.returncode == 3:  # Some files could not be read, and keep their old rows.
            indexed_ids = set(foveal.open(index_root).table()["id"].to_pylist())
            assert indexed_ids >= previous_state.keys() & self.source_state
        elif not self.has_state(index_root, self.source_state):
            assert process.returncode != 0
            assert self.has_state(index_root, previous_state)
        foveal.index(self.source, index_root)
        assert self.has_state(index_root, self.source_state)
        assert not foveal.open(index_root).verify().damaged
        self.indexed_state_by_root[index_root] = dict(self.source_state)
        return process.returncode

    def inject_fault(self, fault, process):
        match fault:
            case "client":
                process.kill()
            case "worker":
                self.kill_worker()
            case "scheduler":
                self.kill_scheduler(process)
            case "outage":
                self.server.stop()
                time.sleep(self.rng.uniform(0.5, 12))
                self.server.start()
            case "two_writers":
                foveal.index(self.source, self.remote_root, partition_size=7)
            case "gc":
                for _ in range(3):
                    foveal.open(self.remote_root).gc(keep_days=0, grace_hours=0)

    def kill_worker(self):
        stop_processes(self.cluster.workers.pop(self.rng.randrange(2)))
        self.cluster.add_worker()

    def kill_scheduler(self, process):
        """Kill the scheduler, and restart the cluster once `process` has exited."""
        stop_processes(self.cluster.scheduler)
        process.wait(120)
        stop_processes(*(self.cluster.workers.pop() for _ in range(2)))
        self.cluster.start_scheduler()
        for _ in range(2):
            self.cluster.add_worker()


def run_trials(directory, trial_count, seed):
    """Count the trials by (fault, exit status). Raise if an item is lost or duplicated."""
    faults = [fault for fault in FAULTS if fault != "full_disk" or has_mount_namespaces()]
    server = S3Server(directory / "minio")
    try:
        set_s3_endpoint(server.endpoint)
        with Cluster(directory / "cluster") as cluster:
            runner = TrialRunner(directory, server, cluster, seed)
            trial_faults = islice(cycle(faults), trial_count)
            return Counter((fault, runner.run_trial(fault)) for fault in trial_faults)
    finally:
        server.stop()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("trials", type=int, nargs="?", default=56)
    parser.add_argument("seed", type=int, nargs="?", default=0)
    arguments = parser.parse_args()
    directory = Path(tempfile.mkdtemp())  # It is kept for inspection if a trial fails.
    counts = run_trials(directory, arguments.trials, arguments.seed)
    for (fault, exit_status), trial_count in sorted(counts.items()):
        print(f"{fault:12} exit status {exit_status:2}: {trial_count} times")
    shutil.rmtree(directory)


if __name__ == "__main__":
    import tests.conftest  # noqa: F401  # This sets dummy credentials.

    main()
