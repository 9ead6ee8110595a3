"""The spectral stage: the STFT, spatial covariances and noise estimates that every later stage reads."""
