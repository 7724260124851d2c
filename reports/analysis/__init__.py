"""What the records say together: what may be averaged, compared and believed."""
