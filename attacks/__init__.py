"""Attacks on ensembles. Internal: the public API is `bench`."""
