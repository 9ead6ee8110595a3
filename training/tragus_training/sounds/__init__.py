"""Dry source signals at 16 kHz: recordings, and synthetic speech, music and machine noise."""
