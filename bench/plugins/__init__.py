"""Defenses, attacks and architectures: finding them, loading them, and telling them apart."""
