"""Learners from bags that need no neural network: MIPLGP, and partial-label baselines on embeddings."""
