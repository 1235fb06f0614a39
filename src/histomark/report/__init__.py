"""Figures, maps, the page, the viewer and QuPath export."""
