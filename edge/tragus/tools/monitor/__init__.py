"""A live view of the daemon's UDP stream, in a terminal or a browser."""
