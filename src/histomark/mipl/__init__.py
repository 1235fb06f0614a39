"""Bag benchmarks: .mat files, splits, builders, bags from images, and the comparison of heads."""
