"""The machine that does the work: its device, seeds, precision, time and memory."""
