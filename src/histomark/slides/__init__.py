"""Slides: find, open, detect tissue, lay out, read and augment tiles."""
