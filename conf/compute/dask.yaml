# A Dask cluster. It needs the `dask` extra.
backend: dask
workers: null
address: ???   # the scheduler, as tcp://HOST:8786
