import numpy as np
import pytest
from scipy.spatial.distance import pdist

from histomark.report.palette import attention_colours, class_colours, to_rgb
from histomark.task.task import Task


def without_red_green(colours):
    """What is left to a dichromat, roughly: red and green merge, and blue stays."""
    red, green, blue = to_rgb(colours).astype(float).T
    return np.stack([0.3 * red + 0.7 * green, blue], axis=1)


@pytest.mark.parametrize(("count", "ordinal"), [(2, False), (5, False), (2, True), (3, True), (4, True)])
def test_classes_differ_by_more_than_red_against_green(count, ordinal):
    colours = class_colours(Task("t", tuple("abcde"[:count]), ordinal))
    assert len(colours) == count
    assert pdist(without_red_green(colours)).min() > 30


def test_attention_is_warm_only_at_the_top():
    red, _, blue = attention_colours(np.array([0, 0.3, 0.6, 0.8, 0.9, 1])).T
    assert (red > blue).tolist() == [False, False, False, True, True, True]
