"""The sections of a report, one to a module. Each makes tables and figures, as plain data."""
