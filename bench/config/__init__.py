"""The request, its settings, and the presets that fill its gaps."""
