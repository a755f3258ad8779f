"""Train on a labelled folder, then predict new slides and say why.

python examples/train_and_predict.py labels.csv slides/ new-slides/ out/ [OPTION=VALUE ...]
"""

import sys
from pathlib import Path

import numpy as np

import napari_emmil

labels, slides, new_slides, out = map(Path, sys.argv[1:5])
options = dict(option.split("=") for option in sys.argv[5:])  # such as preset=paper or patch_size=256

run = napari_emmil.train(labels, slides, out / "run", **options)

for prediction in napari_emmil.predict(run, new_slides, out / "predictions", export=["geojson"]):
    if prediction.summary is None:
        print(f"{prediction.slide}: no answer. {prediction.row['note']}")
        continue
    answer = prediction.summary.answer
    runner_up, winner = np.argsort(answer.probabilities)[-2:]
    terms = np.array(answer.terms)
    strongest = run.model.features[np.argmax(terms[:, winner] - terms[:, runner_up])]
    print(f"{prediction.slide}: {answer.prediction} ({answer.confidence:.0%}), most for '{strongest.name}'")
