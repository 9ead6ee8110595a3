"""The spectral stage and feature extraction together, for code that has samples and not spectra."""

from collections.abc import Iterator

import numpy as np

from tragus.dsp.spectral_stage import SpectralStage
from tragus.features.extractor import FeatureExtractor
from tragus.features.settings import Features, FrontEndSettings


class FrontEnd:
    """Turns Q31 (samples, 2) at 16 kHz into features. Samples past the last whole block are left out."""

    def __init__(self, settings: FrontEndSettings) -> None:
        self.settings = settings
        self._spectral_stage = SpectralStage(window=settings.window)
        self._extractor = FeatureExtractor(settings)

    def reset(self) -> None:
        self._spectral_stage.reset()
        self._extractor.reset()

    def process(self, samples: np.ndarray) -> Features:
        """Return features with a row for each block."""
        shapes = self.settings.shapes.values()
        block_count = len(samples) // self.settings.block_size
        features = Features(*(np.zeros((block_count, *shape), np.int8) for shape in shapes))
        row = Features(*(np.zeros(shape, np.int8) for shape in shapes))
        for index, spectrum in enumerate(self._spectral_stage.iterate_spectra(samples, self.settings.block_size)):
            self._extractor.extract_features(spectrum.pairs[0], row)
            features.ccf[index], features.ild[index], features.levels[index] = row
        return features

    def iterate_mask_features(self, samples: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Yield each block's normalized covariances and mask features, on which the mask estimator is trained."""
        for spectrum in self._spectral_stage.iterate_spectra(samples, self.settings.block_size):
            yield self._extractor.extract_mask_features(spectrum.pairs[0])
