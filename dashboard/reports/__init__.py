"""Usage reports and their formats."""
