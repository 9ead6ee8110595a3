"""The client of a running daemon. No module here imports NumPy or LiteRT."""
