"""Training methods for ensembles. Internal: the public API is `bench`."""
