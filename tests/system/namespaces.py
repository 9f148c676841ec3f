"""Index S3 into S3 across network namespaces, and disconnect one worker during the run.

    python -m tests.system.namespaces IMAGE_DIRECTORY

This needs root, iproute2 and `minio`. Everything runs in new namespaces without an external route:
the scheduler, the S3 server and the client share one, and each worker has its own.
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

import foveal
import tests.conftest  # noqa: F401  # This sets dummy credentials.
from tests.support.command import FOVEAL_COMMAND
from tests.support.services import Cluster, S3Server, set_s3_endpoint, wait_until

SUBNET_PREFIX = "10.77.0"
BRIDGE_ADDRESS = f"{SUBNET_PREFIX}.1"
#: The last byte of each worker's address.
HOST_NUMBERS = 2, 3


def run_ip_commands(*commands):
    for command in commands:
        subprocess.run(["ip", *command.split()], check=True)


def format_namespace_name(host_number):
    return f"foveal-{os.getpid()}-{host_number}"


def create_bridge():
    run_ip_commands(
        "link set lo up",
        "link add bridge0 type bridge",
        f"addr add {BRIDGE_ADDRESS}/24 dev bridge0",
        "link set bridge0 up",
    )


def add_worker_in_namespace(cluster, host_number):
    """Start a worker in a new namespace, which the link `port{host_number}` joins to the bridge."""
    namespace, address = format_namespace_name(host_number), f"{SUBNET_PREFIX}.{host_number}"
    run_ip_commands(
        f"netns add {namespace}",
        f"link add port{host_number} type veth peer name eth0 netns {namespace}",
        f"link set port{host_number} master bridge0 up",
        f"-n {namespace} addr add {address}/24 dev eth0",
        f"-n {namespace} link set eth0 up",
        f"-n {namespace} link set lo up",
    )
    cluster.add_worker(prefix=["ip", "netns", "exec", namespace], host=address)


def compute_neighbors_with_disconnection(bucket, directory):
    """Index `bucket` while a worker is disconnected, and return the neighbors of that index."""
    index_root = f"{bucket.url}/index"
    # By default, Dask waits five minutes before it removes an unresponsive worker.
    settings = {"DASK_DISTRIBUTED__SCHEDULER__WORKER_TTL": "15s"}
    with Cluster(directory, worker_count=0, host=BRIDGE_ADDRESS, env=settings) as cluster:
        for host_number in HOST_NUMBERS:
            add_worker_in_namespace(cluster, host_number)
        command = [*FOVEAL_COMMAND, "index", f"{bucket.url}/photos", "--to", index_root]
        options = ["--scheduler", cluster.address, "--partition-size", "200"]
        with subprocess.Popen([*command, *options]) as process:
            wait_until(lambda: len(bucket.fs.find(f"{bucket.name}/index/pending")) > 3, 300)
            run_ip_commands(f"link set port{HOST_NUMBERS[0]} down")
            print("Disconnected one worker", flush=True)
            assert process.poll() is None
        assert process.returncode == 0
        index = foveal.open(index_root)
        assert not index.verify().damaged
        return index.neighbors(scheduler=cluster.address)


def compare_with_local_run(image_directory, directory):
    create_bridge()
    server = S3Server(directory / "minio", BRIDGE_ADDRESS)
    try:
        set_s3_endpoint(server.endpoint)
        paths = image_directory.rglob("*.jpg")
        files = {str(path.relative_to(image_directory)): path.read_bytes() for path in paths}
        neighbors = compute_neighbors_with_disconnection(server.create_bucket(files), directory)
    finally:
        server.stop()
    item_count = foveal.index(image_directory, directory / "local").items
    sort_keys = [("query_id", "ascending"), ("rank", "ascending")]
    neighbors = neighbors.sort_by(sort_keys)
    expected = foveal.open(directory / "local").neighbors().sort_by(sort_keys)
    np.testing.assert_allclose(neighbors["distance"], expected["distance"], atol=1e-3)
    fraction = np.mean(neighbors["neighbor_id"].to_numpy() == expected["neighbor_id"].to_numpy())
    print(f"{item_count:,} items; {fraction:.4%} of {len(expected):,} neighbors match a local run")
    assert fraction > 0.999


if __name__ == "__main__":
    if "--inside" not in sys.argv:
        os.execvp("unshare", ["unshare", "--net", "--mount", *sys.orig_argv, "--inside"])
    try:
        with tempfile.TemporaryDirectory() as temporary_directory:
            compare_with_local_run(Path(sys.argv[1]), Path(temporary_directory))
    finally:
        for namespace_name in map(format_namespace_name, HOST_NUMBERS):
            subprocess.run(["ip", "netns", "delete", namespace_name])
