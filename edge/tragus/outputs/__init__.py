"""Encoders and transports for estimates: UDP, serial, OSC, ODAS, text and plots."""
