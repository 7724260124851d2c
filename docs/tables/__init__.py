"""The measured tables of the manual, made from the committed records."""
