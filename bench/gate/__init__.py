"""Comparing a store with a committed baseline. Like the reports, it needs no torch."""
