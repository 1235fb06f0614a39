"""Learning from bags: pooling heads, candidate-label losses and their one trainer."""
