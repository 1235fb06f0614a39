"""Biomarker models from whole slide images and a lab's spreadsheet."""
