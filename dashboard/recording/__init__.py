"""Writes calls to storage: the recorder, imports, the watcher and retention."""
