"""The two published methods' experiments."""
