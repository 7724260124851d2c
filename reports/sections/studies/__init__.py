"""A study's record, its layouts, and the FDT paper's figures to put beside it."""
