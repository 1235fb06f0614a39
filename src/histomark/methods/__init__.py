"""Learning from tiles whose labels are candidate sets: one file a method, one trainer."""
