"""The steered audio: an MVDR beamformer and a post-filter, which docs/steered-audio.md describes."""

LATENCY_SAMPLES = 512  # by which a block's audio lags the block's input, at 16 kHz
