"""Metrics, intervals, calibration, baselines and audits."""
