"""What the non-neural learners are called. Importing this costs nothing."""

SHALLOW_HEADS = (
    "miplgp",
    *(
        f"{embedding}-{learner}"
        for embedding in ("mean", "maxmin")
        for learner in ("proden", "rc", "lws", "pl-aggd")
    ),
)
