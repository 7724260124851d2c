"""Other people's models: files, hub names, exported programs and Python objects."""
