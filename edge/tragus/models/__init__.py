"""Model files of each kind, the LiteRT runner, and the bundled models."""
