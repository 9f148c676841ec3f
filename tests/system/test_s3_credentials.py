"""The documented IAM policies and storage options, enforced by MinIO."""

import json
import os
import pickle

import distributed.comm.tcp
import pyarrow.parquet as pq
import pytest

import foveal
from foveal.execution.executor import Executor
from tests.sources.index_contents import read_ids
from tests.support.collections import make_class_files
from tests.support.proxy import Proxy
from tests.support.services import Cluster, set_s3_endpoint
from tests.system.minio_policies import create_user, make_policy, read_documented_example

ITEM_COUNT = 24
WRITABLE_PREFIXES = {"index": "Write a prefix", "results": "Write a prefix"}


@pytest.fixture
def use_policy(minio, minio_bucket, monkeypatch):
    """A function that switches to a new user with the given documented policies."""

    def switch_user(heading_by_prefix):
        credentials = create_user(minio, make_policy(minio_bucket.name, heading_by_prefix))
        monkeypatch.setenv("AWS_ACCESS_KEY_ID", credentials.access_key)
        monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", credentials.secret_key)
        set_s3_endpoint(minio.endpoint, monkeypatch.setenv)

    return switch_user


@pytest.fixture
def use_profiles(minio, tmp_path, monkeypatch):
    """A function that replaces the environment's credentials with profiles, given by name."""

    def write_profiles(credentials_by_name):
        template = read_documented_example("ini", "Storage options")
        profiles = [
            template.replace("private", name)
            .replace("ACCESS_KEY", credentials.access_key)
            .replace("SECRET_KEY", credentials.secret_key)
            for name, credentials in credentials_by_name.items()
        ]
        (tmp_path / "config").write_text("\n".join(profiles))
        monkeypatch.setenv("AWS_CONFIG_FILE", str(tmp_path / "config"))
        monkeypatch.delenv("AWS_ACCESS_KEY_ID")
        monkeypatch.delenv("AWS_SECRET_ACCESS_KEY")
        set_s3_endpoint(minio.endpoint, monkeypatch.setenv)

    return write_profiles


@pytest.fixture
def sent_frames(monkeypatch):
    """The bytes that this process sends to a Dask scheduler or worker."""
    frames, to_frames = [], distributed.comm.tcp.to_frames

    async def record_frames(*arguments, **keywords):
        message_frames = await to_frames(*arguments, **keywords)
        frames.extend(map(bytes, message_frames))
        return message_frames

    monkeypatch.setattr(distributed.comm.tcp, "to_frames", record_frames)
    return frames


def make_public_bucket(minio):
    bucket = minio.create_bucket(make_class_files(8))
    policy = make_policy(bucket.name, {"photos": "Read a prefix"})
    for statement in policy["Statement"]:
        statement["Principal"] = {"AWS": ["*"]}
    bucket.fs.call_s3("put_bucket_policy", Bucket=bucket.name, Policy=json.dumps(policy))
    return bucket


def read_objects(bucket):
    return list(bucket.fs.cat(bucket.fs.find(bucket.name)).values())


def test_read_policy_permits_queries_and_no_commit(minio_bucket, use_policy, minimal_recipe):
    source_url, index_url = f"{minio_bucket.url}/photos", f"{minio_bucket.url}/index"
    foveal.index(source_url, index_url, recipe=minimal_recipe)
    foveal.open(index_url).train("colors", kernel="linear")
    use_policy({"index": "Read a prefix"})

    index = foveal.open(index_url)

    assert index.info()["items"] == len(index.maps().compute()) == ITEM_COUNT
    assert len(index.history()) == 2
    assert len(index.search(id="red/000.jpg", k=3)) == 3
    assert len(index.neighbors(2)) == 2 * ITEM_COUNT
    assert len(index.score("colors")) == 3 * ITEM_COUNT
    assert not index.verify().damaged
    with pytest.raises(foveal.FovealError, match=r"cannot write .* Access Denied"):
        index.set_weights({"cm": 2})


def test_write_policy_permits_result_file(minio_bucket, use_policy, index):
    use_policy({"results": "Write objects"})
    for _ in range(2):
        index.neighbors(2, out=f"{minio_bucket.url}/results/neighbors.parquet")
    result_key = f"{minio_bucket.name}/results/neighbors.parquet"
    assert pq.read_table(result_key, filesystem=minio_bucket.fs).num_rows == 2 * ITEM_COUNT


@pytest.mark.parametrize("max_head_requests", [0, 2000])
def test_file_list_needs_only_get_object(
    minio_bucket, minio, use_policy, index_root, minimal_recipe, monkeypatch, max_head_requests
):
    monkeypatch.setattr("foveal.sources.file_list._MAX_HEAD_REQUESTS", max_head_requests)
    names = ["blue/000.jpg", "red/000.jpg", "red/001.jpg"]
    minio_bucket.put_objects({"list.txt": "\n".join(names).encode()})
    list_url = f"{minio_bucket.url}/photos/list.txt"
    use_policy({"photos": "Read objects"})
    assert foveal.index(list_url, index_root, recipe=minimal_recipe).added == 3
    minio_bucket.fs.rm_file(f"{minio_bucket.name}/photos/red/000.jpg")

    # Without s3:ListBucket, AWS returns 403 for a deleted key, whereas MinIO returns 404.
    proxy = Proxy(minio.port)
    proxy.select_fault = lambda method, target: "deny" if target.endswith("red/000.jpg") else None
    set_s3_endpoint(proxy.endpoint, monkeypatch.setenv)
    report = foveal.index(list_url, index_root)
    proxy.close()
    assert (report.unchanged, report.retryable, read_ids(index_root)) == (2, 1, names)

    set_s3_endpoint(minio.endpoint, monkeypatch.setenv)
    report = foveal.index(list_url, index_root)
    assert (report.items, report.failed, report.retryable) == (2, 1, 0)


def test_documented_examples_index_public_source_into_private_index(
    minio, use_profiles, minimal_recipe, tmp_path
):
    public_bucket, private_bucket = make_public_bucket(minio), minio.create_bucket()
    credentials = create_user(minio, make_policy(private_bucket.name, WRITABLE_PREFIXES))
    use_profiles({"private": credentials})
    job_text, python_text = (
        read_documented_example(language, "Storage options")
        .replace("open-data", public_bucket.name)
        .replace("private-data", private_bucket.name)
        for language in ("toml", "python")
    )
    job_file = tmp_path / "job.toml"
    job_file.write_text(job_text.replace("[index]", f'[index]\nrecipe = "{minimal_recipe}"'))

    assert foveal.run(job_file)["status"] == "done"
    variables = {}
    exec(python_text, variables)

    assert private_bucket.fs.exists(f"{private_bucket.name}/results/neighbors.parquet")
    assert variables["matches"]["id"][0].as_py() == "red/000.jpg"
    assert 'src="data:image/svg' not in variables["index"].report().html
    with pytest.raises(foveal.FovealError, match="credentials"):
        foveal.open(f"{private_bucket.url}/index")


@pytest.mark.parametrize("source_access", ["anonymous", "profile"])
def test_workers_use_separate_credentials_and_receive_no_secret(
    minio, use_profiles, sent_frames, minimal_recipe, tmp_path, source_access
):
    is_public = source_access == "anonymous"
    source_bucket = (
        make_public_bucket(minio) if is_public else minio.create_bucket(make_class_files(8))
    )
    index_bucket = minio.create_bucket()
    users = {
        "reader": create_user(minio, make_policy(source_bucket.name, {"photos": "Read a prefix"})),
        "writer": create_user(minio, make_policy(index_bucket.name, WRITABLE_PREFIXES)),
    }
    use_profiles(users)
    job_file = tmp_path / "job.toml"
    job_file.write_text(f"""
        run_report = "{index_bucket.url}/results/run.json"
        neighbors.out = "{index_bucket.url}/results/neighbors/"
        [index]
        source = "{source_bucket.url}/photos"
        to = "{index_bucket.url}/index"
        recipe = "{minimal_recipe}"
        source_options = {{ {"anon = true" if is_public else "profile = 'reader'"} }}
        index_options = {{ profile = "writer" }}
    """)

    with Cluster(tmp_path / "cluster", worker_count=1) as cluster:
        report = foveal.run(job_file, scheduler=cluster.address)
        index = foveal.open(f"{index_bucket.url}/index", storage_options={"profile": "writer"})
        assert not index.verify(scheduler=cluster.address).damaged

    assert (report["status"], len(index)) == ("done", ITEM_COUNT)
    assert len(index.search(f"{source_bucket.url}/photos/red/000.jpg", k=2)) == 2
    assert b'"profile": "writer"' in b"".join(sent_frames), "the tasks were not recorded"
    sent_and_stored_bytes = b"".join(sent_frames + read_objects(index_bucket))
    for user in users.values():
        assert user.secret_key.encode() not in sent_and_stored_bytes


def test_default_profile_sets_endpoint_and_no_task_contains_its_secret(
    minio_bucket, minio, tmp_path, monkeypatch, minimal_recipe
):
    key, secret = os.environ["AWS_ACCESS_KEY_ID"], os.environ["AWS_SECRET_ACCESS_KEY"]
    (tmp_path / "config").write_text(
        f"[profile archive]\nendpoint_url = {minio.endpoint}\n"
        f"aws_access_key_id = {key}\naws_secret_access_key = {secret}\n"
    )
    for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_ENDPOINT_URL"):
        monkeypatch.delenv(name)
    monkeypatch.setenv("AWS_CONFIG_FILE", str(tmp_path / "config"))
    monkeypatch.setenv("AWS_PROFILE", "archive")
    pickled_tasks, submit = [], Executor.submit

    def record_task(executor, *arguments):
        pickled_tasks.append(pickle.dumps(arguments))
        return submit(executor, *arguments)

    monkeypatch.setattr(Executor, "submit", record_task)
    foveal.index(f"{minio_bucket.url}/photos", f"{minio_bucket.url}/index", recipe=minimal_recipe)
    foveal.open(f"{minio_bucket.url}/index").neighbors()
    assert len(pickled_tasks) > 4
    assert secret.encode() not in b"".join(pickled_tasks + read_objects(minio_bucket))
