"""The sample rate, frame size and block size that every stage shares."""

import numpy as np

SAMPLE_RATE = 16_000
FRAME_SIZE = 512  # samples in one STFT frame
HOP_SIZE = FRAME_SIZE // 2
HOP_S = HOP_SIZE / SAMPLE_RATE
FRAMES_PER_BLOCK = 4
BLOCK_SIZE = FRAMES_PER_BLOCK * HOP_SIZE  # samples from one estimate to the next
BIN_COUNT = FRAME_SIZE // 2  # from DC up, without the Nyquist bin
BIN_HZ = np.arange(BIN_COUNT) * SAMPLE_RATE / FRAME_SIZE
MAX_MICROPHONE_COUNT = 8
