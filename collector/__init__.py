"""Turns exchanges into calls and spools them. Knows nothing of Django."""
