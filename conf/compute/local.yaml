# This machine's cores.
backend: local   # `local` or `dask`. Choose it with `compute=`
workers: null   # how many work at once; null uses every core
address: null   # a Dask scheduler, as `tcp://HOST:8786`
