"""Patches per second of one `predict`, from slide file to written scores, with a cold cache. Prints JSON.

    python benchmarks/predict_rate.py RUN SLIDE

As for the peers, imports are outside the clock. Loading the run and its network is inside.
"""

import json
import os
import sys
import tempfile
import time

from napari_emmil.prediction.analyse import prepare
from napari_emmil.prediction.batch import predict

prepare()  # imports what is imported on first use; it loads no network
with tempfile.TemporaryDirectory() as work:
    os.environ.update(EMMIL_CACHE=f"{work}/cache", EMMIL_DATA=f"{work}/data")
    start = time.perf_counter()
    (prediction,) = predict(sys.argv[1], sys.argv[2], f"{work}/out", device="cpu")
    seconds = time.perf_counter() - start
patches = prediction.summary.locations
print(json.dumps({"patches": patches, "seconds": seconds, "patches_per_s": patches / seconds}))
