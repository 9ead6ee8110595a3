"""Spectra in, an `Observation` out: one estimator for each kind of model."""
