"""Grouping, naming, checking and comparing records."""
