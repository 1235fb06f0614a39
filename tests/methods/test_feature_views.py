import numpy as np
import pytest

from histomark.methods.feature_views import FeatureViews


def test_tiles_are_displaced_along_what_views_and_tiles_differ_in_and_nowhere_else():
    # Augmentation adds 2 to the first number, tiles differ in the second, and the third never changes.
    features = np.ones((100, 3, 3), np.float16)
    features[:, 1:, 0] += 2
    features[::2, :, 1] = -1
    moves = FeatureViews([features]).displacements((20_000,), np.random.default_rng(0)).numpy()
    assert moves.mean(axis=0) == pytest.approx([0, 0, 0], abs=0.05)
    assert moves.std(axis=0) == pytest.approx([2 * 1.25, 0.15 * 2**0.5, 0], rel=0.03)
    without_views = FeatureViews([features[:, :1]]).displacements((50,), np.random.default_rng(0))
    assert not without_views[:, 0].any()
