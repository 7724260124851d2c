"""Doing a plan's units: here, in worker processes, or on a cluster."""
