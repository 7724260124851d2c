"""The manual, and the code that fills in its measured tables."""
