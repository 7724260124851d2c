"""How long units will take, from a short measurement on random pixels."""
