import numpy as np
import openslide
import pandas as pd

from histomark.slides.discover import find_slides
from histomark.slides.synthetic import DEMO_CLASSES, draw_layout, draw_slide, write_demo_cohort
from histomark.task.loading import load_task


def test_each_slide_holds_exactly_the_tissue_that_the_egfr_task_allows():
    task = load_task("egfr")
    assert task.classes == DEMO_CLASSES
    for label, allowed in enumerate(task.candidates):
        layout = draw_layout(label, np.random.default_rng(label))
        assert np.unique(layout).tolist() == [-1, *np.flatnonzero(allowed)]


def test_a_seed_fixes_a_slide():
    first, again, other = (draw_slide(3, seed, (256, 192)) for seed in (0, 0, 1))
    assert first.shape == (192, 256, 3)
    assert np.array_equal(first, again)
    assert not np.array_equal(first, other)


def test_the_demo_cohort_is_balanced_over_sites_and_says_it_is_synthetic(tmp_path):
    slides, labels = write_demo_cohort(tmp_path, slides_per_class=2, size=(256, 256))
    table, sources = pd.read_csv(labels), find_slides(slides).sources
    assert [source.name for source in sources] == table.slide.tolist()
    assert pd.crosstab(table.site, table.label).to_numpy().tolist() == [[1] * 5] * 2
    properties = openslide.OpenSlide(sources[0].path).properties
    assert "SYNTHETIC" in properties["openslide.comment"]
    assert properties["openslide.mpp-x"] == "0.5"
