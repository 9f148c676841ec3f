import os
import shutil

import pytest
from hypothesis import settings

import foveal
from tests.support.collections import MINIMAL_RECIPE, make_class_files, write_files
from tests.support.proxy import Proxy
from tests.support.services import S3Server, set_s3_endpoint

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=40)
settings.load_profile("seeded")

# No test may connect to a real cloud or a user's cluster, regardless of environment variables.
for name in list(os.environ):
    if name.startswith(("AWS_", "FSSPEC_", "DASK_")):
        del os.environ[name]
os.environ.update(
    AWS_EC2_METADATA_DISABLED="true",
    AWS_ACCESS_KEY_ID="dummykey",
    AWS_SECRET_ACCESS_KEY="dummysecret123",
    AWS_DEFAULT_REGION="us-east-1",
    AWS_ENDPOINT_URL="http://127.0.0.1:9",
    AWS_CONFIG_FILE=os.devnull,
    AWS_SHARED_CREDENTIALS_FILE=os.devnull,
)


@pytest.hookimpl(tryfirst=True)
def pytest_fixture_setup():
    # Any change to the environment restarts the decoding subprocess, which takes about a second.
    os.environ["PYTEST_CURRENT_TEST"] = ""


pytest_pyfunc_call = pytest_fixture_setup


@pytest.fixture(scope="session")
def minimal_recipe(tmp_path_factory):
    path = tmp_path_factory.mktemp("recipes") / "minimal.toml"
    path.write_text(MINIMAL_RECIPE)
    return path


@pytest.fixture
def photos(tmp_path):
    """A source directory with three subdirectories of eight images each."""
    return write_files(tmp_path / "photos", make_class_files(8))


@pytest.fixture
def index_root(tmp_path):
    """The location for an index, which does not exist yet."""
    return tmp_path / "index"


@pytest.fixture
def index(photos, index_root, minimal_recipe):
    """The open index of `photos` at `index_root`."""
    foveal.index(photos, index_root, recipe=minimal_recipe)
    return foveal.open(index_root)


@pytest.fixture(scope="session")
def moto():
    server = S3Server()
    yield server
    server.stop()


@pytest.fixture(scope="session")
def minio(tmp_path_factory):
    if not (shutil.which("minio") or os.environ.get("CI")):
        pytest.skip("needs `minio` on the PATH: moto has no atomic writes and checks no secrets")
    server = S3Server(tmp_path_factory.mktemp("minio"))
    yield server
    server.stop()


@pytest.fixture
def proxy(moto, monkeypatch):
    proxy = Proxy(moto.port)
    set_s3_endpoint(proxy.endpoint, monkeypatch.setenv)
    yield proxy
    proxy.close()


@pytest.fixture
def bucket(moto, proxy):
    """A moto bucket with the 24 images of `photos` under photos/, accessed through `proxy`."""
    return moto.create_bucket(make_class_files(8))


@pytest.fixture
def minio_bucket(minio, monkeypatch):
    set_s3_endpoint(minio.endpoint, monkeypatch.setenv)
    return minio.create_bucket(make_class_files(8))
