"""From a request to the ensembles, rows and units that answer it."""
