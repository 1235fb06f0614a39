"""What the non-neural learners are called. Importing this costs nothing."""

EMBEDDING_HEADS = tuple(
    f"{embedding}-{learner}"
    for embedding in ("mean", "maxmin")
    for learner in ("proden", "rc", "lws", "pl-aggd")
)
SHALLOW_HEADS = ("miplgp", *EMBEDDING_HEADS)
