"""`python -m docs.tables` rewrites the manual's marked tables from the committed records."""

from docs.tables.pages import rewritten_pages

for page, text in rewritten_pages().items():
    page.write_text(text, "utf-8")
