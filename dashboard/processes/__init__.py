"""The processes of a running installation, and the one that keeps them going."""
