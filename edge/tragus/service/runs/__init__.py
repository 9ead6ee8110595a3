"""Recorded runs of the daemon, which `run --record` writes and `replay` reads."""
