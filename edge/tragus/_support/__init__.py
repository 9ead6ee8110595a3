"""Utilities that are independent of audio."""
