"""Frequency domain transformation: weak frequencies are replaced before training."""
