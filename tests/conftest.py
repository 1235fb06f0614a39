import os

# The tests' tensors are tiny, and threads that wait for each other only slow them.
os.environ.setdefault("OMP_NUM_THREADS", "1")
