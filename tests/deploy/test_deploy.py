"""Checks that the commands and settings in deploy/ are consistent with Foveal and Dask."""

import os
import re
import shlex
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import pytest
import typer.main
import yaml
from distributed.cli import dask_scheduler, dask_worker

import foveal
from foveal.cli.app import app
from foveal.execution.isolation import SINGLE_THREAD_ENVIRONMENT
from foveal.workflows.job_file import Job
from tests.support.services import (
    LOOPBACK,
    find_free_port,
    is_listening,
    start_process,
    stop_processes,
    wait_until,
)

DEPLOY_DIRECTORY = Path(__file__).parents[2] / "deploy"
CLUSTER_COMMANDS = {
    ("dask", "scheduler"): dask_scheduler.main,
    ("dask", "worker"): dask_worker.main,
    ("foveal", "run"): typer.main.get_command(app).commands["run"],
}


def read_deploy_file(name):
    return (DEPLOY_DIRECTORY / name).read_text()


def read_job_spec():
    cron_job = yaml.safe_load(read_deploy_file("kubernetes/cronjob.yaml"))
    return cron_job["spec"]["jobTemplate"]["spec"]


def read_pod_specs():
    """Return the pod specifications of the scheduler, the worker and the job."""
    _, *deployments = yaml.safe_load_all(read_deploy_file("kubernetes/dask.yaml"))
    specs = [*(deployment["spec"] for deployment in deployments), read_job_spec()]
    return [spec["template"]["spec"] for spec in specs]


def read_compose_services():
    return yaml.safe_load(read_deploy_file("compose.yaml"))["services"]


def read_compose_commands():
    services = read_compose_services()
    return [services[name]["command"].split() for name in ("scheduler", "worker", "job")]


def read_kubernetes_commands():
    return [pod["containers"][0]["args"] for pod in read_pod_specs()]


def read_slurm_commands():
    script = read_deploy_file("slurm/foveal.sbatch").replace("\\\n", "")
    command_lines = re.findall(r"(?m)^[^#\n]*?((?:dask|foveal) .*?)&", script)
    return [shlex.split(line) for line in command_lines]


def read_slurm_retry_loop():
    return re.search(r"(?s)for delay_seconds.*", read_deploy_file("slurm/foveal.sbatch"))[0]


def read_systemd_retry_loop():
    """Return the shell script of the service's ExecStart, as systemd passes it to the shell."""
    unit = read_deploy_file("systemd/foveal.service").replace("\\\n", " ")
    return re.search(r"(?m)^ExecStart=/bin/sh -c '(.*)'$", unit)[1].replace("$$", "$")


def parse_job(text):
    return Job.from_toml(text.encode(), "job.toml")


@pytest.mark.parametrize(
    "read_commands", [read_compose_commands, read_kubernetes_commands, read_slurm_commands]
)
def test_cluster_commands_have_valid_flags(read_commands):
    commands = read_commands()
    assert [tuple(command[:2]) for command in commands] == list(CLUSTER_COMMANDS)
    for program, subcommand, *arguments in commands:
        # This raises on an unknown flag or an invalid value.
        context = CLUSTER_COMMANDS[program, subcommand].make_context(subcommand, arguments)
        if subcommand == "scheduler":
            assert context.params["protocol"] == "tls"


def test_systemd_service_runs_the_installed_job_file():
    command_line = re.search(r"/opt/foveal/bin/([^;]*)", read_systemd_retry_loop())[1]
    program, subcommand, *arguments = command_line.split()
    context = CLUSTER_COMMANDS[program, subcommand].make_context(subcommand, arguments)
    assert "/etc/foveal/job.toml" in context.params.values()


def test_systemd_sandbox_permits_the_embedded_cluster():
    settings = dict(re.findall(r"(?m)^(\w+)=(.*)", read_deploy_file("systemd/foveal.service")))
    assert settings["PrivateTmp"] == "yes"  # ProtectSystem=strict alone makes /tmp read-only.
    assert "AF_UNIX" in settings.get("RestrictAddressFamilies", "AF_UNIX").split()


def test_job_file_is_valid_with_and_without_its_commented_steps():
    text = read_deploy_file("job.toml")
    assert not parse_job(text).train
    uncommented_job = parse_job(re.sub(r"(?m)^# (?=\[|\w+ = )", "", text))
    assert uncommented_job.score[0].model == uncommented_job.train[0].name


def test_time_limits_are_below_the_garbage_collection_grace_period():
    limit_hours = [
        read_job_spec()["activeDeadlineSeconds"] / 3600,
        int(re.search(r"RuntimeMaxSec=(\d+)h", read_deploy_file("systemd/foveal.service"))[1]),
        int(re.search(r"--time=(\d+):00:00", read_deploy_file("slurm/foveal.sbatch"))[1]),
    ]
    assert max(limit_hours) < parse_job(read_deploy_file("job.toml")).cleanup.grace_hours


def test_kubernetes_job_retries_all_failures_except_usage_errors():
    rules = read_job_spec()["podFailurePolicy"]["rules"]
    [rule] = (rule for rule in rules if "onExitCodes" in rule)
    assert (rule["action"], rule["onExitCodes"]["values"]) == ("FailJob", [2])


@pytest.mark.parametrize(
    ("shell", "read_retry_loop"), [("sh", read_systemd_retry_loop), ("bash", read_slurm_retry_loop)]
)
@pytest.mark.parametrize(
    ("exit_status", "expected_attempt_count"), [(0, 1), (1, 4), (2, 1), (3, 4), (137, 4)]
)
def test_retry_loop_retries_all_failures_except_usage_errors(
    shell, read_retry_loop, exit_status, expected_attempt_count
):
    stubs = f"sleep() {{ :; }}; foveal() {{ echo attempt; return {exit_status}; }}; "
    script = stubs + read_retry_loop().replace("/opt/foveal/bin/", "")
    result = subprocess.run([shell, "-c", script], capture_output=True, text=True)
    assert result.returncode == exit_status
    assert result.stdout.count("attempt") == expected_attempt_count


@pytest.mark.parametrize("name", ["Dockerfile", "slurm/foveal.sbatch"])
def test_worker_environment_matches_the_embedded_cluster(name):
    assignments = dict(re.findall(r"(\w+)=(\w+)", read_deploy_file(name)))
    assert SINGLE_THREAD_ENVIRONMENT.items() <= assignments.items()


def test_image_tags_match_the_package_version():
    kustomization = yaml.safe_load(read_deploy_file("kustomization.yaml"))
    assert read_compose_services()["job"]["image"] == f"foveal:{foveal.__version__}"
    assert f"--tag foveal:{foveal.__version__} " in read_deploy_file("Dockerfile")
    assert kustomization["images"][0]["newTag"] == foveal.__version__


def test_compose_publishes_only_s3_and_only_on_loopback():
    services = read_compose_services().values()
    ports = [port for service in services for port in service.get("ports", [])]
    assert ports == ["127.0.0.1:8333:8333"]


@pytest.mark.parametrize("name", ["scheduler", "worker", "job"])
def test_compose_service_mounts_the_tls_file(name):
    service = read_compose_services()[name]
    assert f"tls:{Path(service['environment']['FOVEAL_TLS_FILE']).parent}" in service["volumes"]


def test_kubernetes_pods_mount_the_tls_file():
    for pod in read_pod_specs():
        [container] = pod["containers"]
        environment = {variable["name"]: variable["value"] for variable in container["env"]}
        tls_directory = str(Path(environment["FOVEAL_TLS_FILE"]).parent)
        assert {"name": "tls", "mountPath": tls_directory} in container["volumeMounts"]
        assert {"name": "tls", "secret": {"secretName": "tls"}} in pod["volumes"]


def test_entry_point_accepts_only_clients_with_the_same_tls_file(tmp_path, photos, minimal_recipe):
    (tmp_path / "kernels").mkdir()
    entry_point = tmp_path / "entrypoint"
    entry_point.write_text(
        read_deploy_file("image/entrypoint").replace("/opt/foveal", str(tmp_path))
    )
    port = find_free_port()
    environment = os.environ | {
        "DASK_SCHEDULER_ADDRESS": f"tls://{LOOPBACK}:{port}",
        "FOVEAL_TLS_FILE": str(tmp_path / "cluster.pem"),
        "NUMBA_CACHE_DIR": str(tmp_path / "numba"),
        "TMPDIR": str(tmp_path),
    }
    module_command = ["sh", entry_point, sys.executable, "-m"]
    loopback_options = ["--host", LOOPBACK, "--dashboard-address", f"{LOOPBACK}:0"]
    scheduler_command, worker_command, _ = read_compose_commands()
    index_command = [*module_command, "foveal", "index", photos, "--recipe", minimal_recipe, "--to"]
    with ExitStack() as stack:
        # Both start before the TLS file exists, as in Compose.
        for command in ([*scheduler_command, "--port", port], worker_command):
            process = start_process([*module_command, *command, *loopback_options], env=environment)
            stack.callback(stop_processes, process)
        wait_until(lambda: is_listening(port))
        subprocess.run([*index_command, tmp_path / "accepted"], env=environment, check=True)
        rejected = subprocess.run(
            [*index_command, tmp_path / "rejected", "--wait", "2"],
            env=environment | {"FOVEAL_TLS_FILE": str(tmp_path / "other.pem")},
            capture_output=True,
            text=True,
        )
    assert len(foveal.open(tmp_path / "accepted")) == len(list(photos.rglob("*.jpg")))
    assert rejected.returncode == 1
    assert "cannot connect to a Dask scheduler" in rejected.stderr
