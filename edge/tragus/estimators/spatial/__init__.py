"""Azimuth and elevation over the whole sphere, by matching one head's templates in floating point.

`accumulator` sums one second of the statistics that a matcher, `covariance` or `composite`, computes from `stft`.
`estimator` runs that beside the bundled VAD.
"""
