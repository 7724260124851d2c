"""Adapters to ART. Importing one of them imports ART, which takes seconds."""
