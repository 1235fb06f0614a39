"""The stages wired together: settings, run, predict, compare and the saved model."""
