from . import cluster_connection as cluster_connection
from . import dask_executor as dask_executor
from . import embedded_cluster as embedded_cluster
from . import private_sockets as private_sockets
