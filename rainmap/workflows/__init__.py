"""What each command does, as a Python function. Only this layer schedules Dask work."""
