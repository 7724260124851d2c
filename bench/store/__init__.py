"""The store: its cache of units, its locks, its history of commands, and cleaning it."""
