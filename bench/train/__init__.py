"""The one training loop, and the units that run it."""
