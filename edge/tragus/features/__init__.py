"""Spatial covariances to int8 gammatone features, in integer arithmetic. docs/fixed-point.md specifies it."""
