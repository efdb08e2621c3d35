"""The `dask` driver."""
