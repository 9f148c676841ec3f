import pytest
from distributed import Client, LocalCluster

from tests.support.services import LOOPBACK


@pytest.fixture
def empty_cluster():
    """A Dask cluster without workers. Workers added later are threads of this process."""
    with LocalCluster(
        n_workers=0,
        processes=False,
        threads_per_worker=1,
        host=LOOPBACK,
        protocol="tcp",
        dashboard_address=f"{LOOPBACK}:0",
        scheduler_kwargs={"dashboard": False},
    ) as cluster:
        yield cluster


@pytest.fixture
def client(empty_cluster):
    """A client of `empty_cluster`, which is scaled to two workers."""
    empty_cluster.scale(2)
    with Client(empty_cluster, set_as_default=False) as client:
        client.wait_for_workers(2)
        yield client
