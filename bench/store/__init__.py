"""The store: its cache of units, its locks, finding a run in it, and cleaning it."""
