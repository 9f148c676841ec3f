"""Jobs on a cluster that the user has started."""

import logging
import os
import subprocess
import time

import pytest
import tornado.web
from distributed import Client

import foveal
from foveal.errors import ClusterError, InvalidInputError
from tests.execution.startup_code import make_startup_environment
from tests.support import command
from tests.support.collections import make_jpeg, write_files
from tests.support.reference import assert_neighbors_match_reference, assert_same_contents
from tests.support.services import (
    LOOPBACK,
    Cluster,
    find_free_port,
    has_mount_namespaces,
    stop_processes,
    wait_until,
)


def test_separate_workers_index_s3_into_s3(minio_bucket, index, tmp_path, minimal_recipe):
    source, index_root = f"{minio_bucket.url}/photos", f"{minio_bucket.url}/index"
    with Cluster(tmp_path) as cluster, Client(cluster.address, set_as_default=False) as client:
        client.wait_for_workers(2)
        foveal.index(
            source, index_root, recipe=minimal_recipe, scheduler=cluster.address, partition_size=5
        )
        remote_index = foveal.open(index_root)
        assert_same_contents(remote_index, index)
        assert_neighbors_match_reference(remote_index.neighbors(client=client), index, 12)
        assert remote_index.neighbors(out=f"{minio_bucket.url}/parts/", client=client) == 24 * 12
        assert all(client.run(lambda dask_worker: dask_worker.state.executed_count).values())


def test_index_continues_when_workers_die_and_join(photos, index_root, tmp_path, minimal_recipe):
    write_files(photos, {f"more/{seed}.jpg": make_jpeg(seed) for seed in range(76)})
    with Cluster(tmp_path, worker_count=1) as cluster:
        arguments = (
            "index",
            photos,
            "--to",
            index_root,
            "--recipe",
            minimal_recipe,
            "--partition-size",
            1,
        )
        environment = os.environ | {"DASK_SCHEDULER_ADDRESS": cluster.address}
        with subprocess.Popen(
            [*command.FOVEAL_COMMAND, *map(str, arguments)], env=environment
        ) as process:
            wait_until(lambda: list(index_root.glob("pending/*/*.parquet")))
            stop_processes(cluster.workers[0])
            assert process.poll() is None
            cluster.add_worker()
    assert (process.returncode, len(foveal.open(index_root))) == (0, 100)


def test_adaptive_cluster_scales_up_from_zero_for_each_step(
    empty_cluster, photos, index_root, minimal_recipe
):
    wait_seconds = 4
    empty_cluster.adapt(minimum=0, maximum=2, interval="100ms", wait_count=2)
    with (
        Client(empty_cluster, set_as_default=False) as client,
        foveal.computing(client=client, wait=wait_seconds) as execution,
    ):
        assert foveal.index(photos, index_root, recipe=minimal_recipe, client=execution).added == 24
        wait_until(lambda: not client.nthreads())
        time.sleep(wait_seconds)  # Time without tasks must not count against `wait`.
        index = foveal.open(index_root)
        assert_neighbors_match_reference(index.neighbors(client=execution), index, 12)


def test_scheduler_option_with_the_dashboard_port_fails_within_wait(
    empty_cluster, index, index_root, tmp_path
):
    address = f"tcp://{LOOPBACK}:{empty_cluster.scheduler.http_server.port}"
    arguments = "--out", tmp_path / "neighbors.csv", "--scheduler", address, "--wait", 1
    # The timeout is below the default of `--wait`, and leaves time to start Python.
    process = command.run_foveal("neighbors", index_root, *arguments, status=1, timeout=25)
    assert f"cannot connect to a Dask scheduler at {address}" in process.stderr


def test_dashboard_link_is_logged_only_if_the_scheduler_has_a_dashboard(client, index, caplog):
    caplog.set_level(logging.INFO, "foveal")
    index.verify(client=client)
    assert client.dashboard_link not in caplog.text
    # Dask mounts its Bokeh application in this way, and Bokeh need not be installed.
    client.cluster.scheduler.http_application.add_application(tornado.web.Application())
    index.verify(client=client)
    assert f"Dask dashboard: {client.dashboard_link}" in caplog.text


def test_tasks_have_descriptive_names_and_spans(client, photos, index_root, minimal_recipe):
    foveal.index(photos, index_root, recipe=minimal_recipe, client=client)
    scheduler = client.cluster.scheduler
    assert {"extract_partition", "merge_slices"} <= scheduler.task_prefixes.keys()
    [span] = scheduler.extensions["spans"].spans_search_by_name["foveal", "Extracting features"]
    assert {group.prefix.name for group in span.groups} >= {"extract_partition"}


def test_unusable_cluster_raises_an_error_with_the_cause(index, tmp_path):
    with pytest.raises(ClusterError, match="cannot connect to a Dask scheduler"):
        index.neighbors(scheduler=f"tcp://{LOOPBACK}:{find_free_port()}", wait=1)
    with Cluster(tmp_path, worker_count=0) as cluster:
        with pytest.raises(ClusterError, match="no workers for 1 s"):
            index.neighbors(scheduler=cluster.address, wait=1)
        for code, message in [
            ("import foveal; foveal.__version__ = '0.0.1'", "has Foveal 0.0.1; install"),
            ("import sys; sys.modules['foveal'] = None", "install Foveal"),
        ]:
            worker = cluster.add_worker(make_startup_environment(tmp_path, code))
            with pytest.raises(InvalidInputError, match=message):
                index.neighbors(scheduler=cluster.address)
            stop_processes(worker)


def test_error_names_the_local_path_that_a_worker_cannot_access(photos, index_root, tmp_path):
    if not has_mount_namespaces():
        pytest.skip("needs mount namespaces")
    hide_photos = ["unshare", "-rm", "sh", "-c", 'mount -t tmpfs none "$0" && exec "$@"', photos]
    with Cluster(tmp_path, worker_count=0) as cluster:
        cluster.add_worker(prefix=hide_photos)
        with pytest.raises(InvalidInputError, match=r"cannot see .*photos"):
            foveal.index(photos, index_root, recipe="sacm", scheduler=cluster.address)


def test_tls_is_configured_through_dask_settings(index, index_root, tmp_path):
    key, certificate = tmp_path / "key.pem", tmp_path / "certificate.pem"
    request = ["openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-subj", "/CN=test"]
    subprocess.run([*request, "-keyout", key, "-out", certificate], check=True, capture_output=True)
    prefix = "DASK_DISTRIBUTED__COMM__"
    settings = {f"{prefix}REQUIRE_ENCRYPTION": "True", f"{prefix}TLS__CA_FILE": str(certificate)}
    for role in ("SCHEDULER", "WORKER", "CLIENT"):
        settings[f"{prefix}TLS__{role}__KEY"] = str(key)
        settings[f"{prefix}TLS__{role}__CERT"] = str(certificate)
    with Cluster(tmp_path, worker_count=1, env=settings, protocol="tls") as cluster:
        arguments = "--out", tmp_path / "neighbors.csv", "--scheduler", cluster.address
        report = command.run_foveal_json(
            "neighbors", index_root, *arguments, env=os.environ | settings
        )
    assert report["rows"] == 24 * 12
