"""Sending units to a Slurm cluster."""
