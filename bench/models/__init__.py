"""Architectures, and the members and ensembles made of them."""
