"""Training and evaluation of the 3-D template models."""
