"""Checks before the real work: the dry run, its estimate, and a trial of a plug-in."""
