"""Replay of recordings and recorded runs through the same code as live audio."""
