"""The cluster that Foveal starts for `workers=`."""

import http.client
import json
import os
import stat
import subprocess
import sys
from contextlib import ExitStack, closing
from pathlib import Path

import dask
import psutil

import foveal
from tests.support import command
from tests.support.reference import assert_neighbors_match_reference
from tests.support.services import LOOPBACK


def list_process_tree():
    return {psutil.Process(), *psutil.Process().children(recursive=True)}


def list_local_addresses(processes, kind):
    """Return the addresses of the listening TCP sockets, or of the named Unix sockets."""
    return {
        connection.laddr
        for process in processes
        for connection in process.net_connections(kind)
        if connection.laddr and connection.status in (psutil.CONN_LISTEN, psutil.CONN_NONE)
    }


def send_get_request(port, path):
    with closing(http.client.HTTPConnection(LOOPBACK, port, timeout=20)) as connection:
        connection.request("GET", path)
        response = connection.getresponse()
        return response.status, response.read()


def test_embedded_cluster_is_reachable_only_by_its_owner(index):
    earlier_processes = list_process_tree()
    earlier_listeners = list_local_addresses([psutil.Process()], "tcp")
    earlier_sockets = list_local_addresses([psutil.Process()], "unix")
    with foveal.computing(workers=1) as execution:
        index.neighbors(client=execution)
        processes = list_process_tree() - earlier_processes | {psutil.Process()}
        socket_paths = list_local_addresses(processes, "unix") - earlier_sockets
        assert len(socket_paths) == 2
        [directory] = {Path(path).parent for path in socket_paths}
        assert stat.S_IMODE(directory.stat().st_mode) == 0o700
        for host, port in list_local_addresses(processes, "tcp") - earlier_listeners:
            assert host == LOOPBACK
            # Dask's sitemap lists every route, and cannot be disabled.
            _, sitemap = send_get_request(port, "/sitemap.json")
            assert json.loads(sitemap) == {"paths": ["/sitemap.json"]}
            for path in ("/", "/health", "/metrics", "/info/main/workers.html"):
                assert send_get_request(port, path)[0] == 404
    assert not directory.exists()


def test_embedded_cluster_replaces_killed_workers_and_leaves_no_process(index):
    earlier_processes = list_process_tree()
    with foveal.computing(workers=2) as execution:
        index.neighbors(client=execution)
        workers = list_process_tree() - earlier_processes
        assert len(workers) == 2
        for worker in workers:
            worker.kill()
        assert_neighbors_match_reference(index.neighbors(client=execution), index, 12)
    assert list_process_tree() <= earlier_processes


def test_two_embedded_clusters_are_independent_and_leave_dask_settings_unchanged(index):
    keys = "temporary-directory", "distributed.scheduler.http.routes"
    expected_settings = [dask.config.get(key) for key in keys]
    with ExitStack() as first_stack, ExitStack() as second_stack:
        first = first_stack.enter_context(foveal.computing(workers=1))
        second = second_stack.enter_context(foveal.computing(workers=1))
        for execution in (first, second, first):
            assert_neighbors_match_reference(index.neighbors(client=execution), index, 12)
        assert [dask.config.get(key) for key in keys] == expected_settings
        first_stack.close()
        assert_neighbors_match_reference(index.neighbors(client=second), index, 12)
    assert [dask.config.get(key) for key in keys] == expected_settings


def test_embedded_cluster_works_with_a_long_tmpdir_and_required_encryption(
    index, index_root, tmp_path
):
    temporary_directory = tmp_path / ("long" * 40)
    temporary_directory.mkdir()
    environment = os.environ | {
        "TMPDIR": str(temporary_directory),
        "DASK_DISTRIBUTED__COMM__REQUIRE_ENCRYPTION": "True",
    }
    arguments = "neighbors", index_root, "--out", tmp_path / "neighbors.csv", "--workers", 1
    assert command.run_foveal_json(*arguments, env=environment, timeout=90)["rows"] == 24 * 12


def test_script_needs_no_main_guard(index, index_root, tmp_path):
    script = tmp_path / "script.py"
    script.write_text(
        f"import foveal\nprint(len(foveal.open({str(index_root)!r}).neighbors(workers=1)))"
    )
    process = subprocess.run([sys.executable, script], capture_output=True, text=True)
    assert (process.stdout, process.stderr) == ("288\n", "")
