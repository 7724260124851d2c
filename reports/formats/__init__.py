"""Tables, figures and sections as HTML, LaTeX, Markdown, CSV, SVG and PDF."""
