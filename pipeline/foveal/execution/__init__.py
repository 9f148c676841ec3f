"""Executors that run tasks inline or on a Dask cluster."""
