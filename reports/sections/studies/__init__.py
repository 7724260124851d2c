"""A study's record, its layouts, and the FDT paper's numbers to put beside it."""
