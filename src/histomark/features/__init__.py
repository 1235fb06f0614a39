"""Encoders, feature extraction, the feature store and other tools' feature files."""
