"""Tables, figures and sections as plain data, which every format shows."""
