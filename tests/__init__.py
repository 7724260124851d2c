"""A regular package, so that the `tests` that robustbench installs does not hide it."""
