"""Studies: a grid of runs in a TOML file, and how to lay its results out."""
