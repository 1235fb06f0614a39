import json

import numpy as np
import pytest

from histomark.evaluation.novelty import Novelty

TISSUES = np.random.default_rng(0).normal(size=(5, 96)) * 3


def slides(rng, count):
    return rng.dirichlet(np.ones(5), count) @ TISSUES + 0.2 * rng.normal(size=(count, 96))


@pytest.mark.parametrize("count", [60, 2500])
def test_a_shift_smaller_than_the_tissues_differences_is_flagged(count):
    rng = np.random.default_rng(1)
    fitted = Novelty.fit(slides(rng, count), [f"P{row}" for row in range(count)])
    loaded = Novelty.from_dict(json.loads(json.dumps(fitted.to_dict(), allow_nan=False)))
    alike, foreign = slides(rng, 200), slides(rng, 200) + 0.4 * rng.normal(size=96)
    assert loaded.flags(alike).mean() <= 0.05
    assert loaded.flags(foreign).mean() >= 0.95
    assert loaded.scores(foreign) == pytest.approx(fitted.scores(foreign), rel=1e-4)


def test_twin_slides_of_a_patient_do_not_tighten_the_limit():
    rng = np.random.default_rng(1)
    fitted = Novelty.fit(slides(rng, 15).repeat(6, axis=0), [f"P{row // 6}" for row in range(90)])
    assert fitted.flags(slides(rng, 200)).mean() <= 0.1


@pytest.mark.parametrize("count", [1, 9])
def test_too_few_patients_flag_nothing(count):
    rng = np.random.default_rng(1)
    fitted = Novelty.fit(slides(rng, count), [str(row) for row in range(count)])
    assert not Novelty.from_dict(fitted.to_dict()).flags(slides(rng, 5) + 100).any()
