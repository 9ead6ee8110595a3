"""The manifest of the files that the bundled recipes and `evaluate --public` read. See docs/data.md."""
