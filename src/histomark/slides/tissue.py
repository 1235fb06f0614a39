"""Tell tissue from glass."""

import cv2
import numpy as np

from histomark.slides.mask import TissueMask
from histomark.slides.slide import Slide


def find_tissue(slide: Slide) -> TissueMask:
    x, y, width, height = slide.bounds
    scale = max(4 / (slide.mpp or 0.5), max(width, height) / 2048)
    rgb = slide.read(x, y, width, height, max(1, round(width / scale)), max(1, round(height / scale)))
    stained = ((rgb.min(axis=2) < 228) & (rgb.max(axis=2) > 30)).view(np.uint8)
    tissue = cv2.morphologyEx(stained, cv2.MORPH_CLOSE, np.ones((15, 15), np.uint8)) > 0
    return TissueMask(tissue, np.zeros_like(tissue), rgb, slide.bounds)
