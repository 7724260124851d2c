"""From an ensemble to per-image outcomes, and from those to records."""
