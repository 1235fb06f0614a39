"""Peak memory and time of TransMIL on one large slide. The features are random, so no data is needed.

python benchmarks/transmil_memory.py --width 512
"""

import argparse
import resource
import sys
import time

import numpy as np

from histomark.heads.classifier import BagClassifier


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tiles", type=int, default=100_000)
    parser.add_argument("--dim", type=int, default=2048)
    parser.add_argument("--width", type=int)
    options = parser.parse_args()
    slide = np.random.default_rng(0).standard_normal((options.tiles, options.dim), dtype=np.float32)
    model = BagClassifier("transmil", regime="slides", epochs=1, width=options.width, device="cpu")
    model.fit([slide[:64], slide[64:128]], [0, 1])
    start = time.process_time()
    attention = model.attention([slide])[0]
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    print(
        f"{len(attention):,} tiles: {time.process_time() - start:.1f} CPU s, process peak {peak / 1e9:.2f} GB"
    )


if __name__ == "__main__":
    main()
