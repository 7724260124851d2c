"""What is asked for: the request, its settings, and the presets that fill its gaps."""
