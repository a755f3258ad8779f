"""Work in other processes: the viewer's warm worker, dask, and isolated calls."""
