"""Wrote the folder version-1 beside this file. Its slides are synthetic.

It runs only in a checkout of commit 627e205: `PYTHONPATH=. python write_version_1.py /tmp/version-1`.
"""

import os
import shutil
import sys
from pathlib import Path

import shapely
import tifffile
from napari_emmil.store.reviews import Kind, Note, Reviews
from napari_emmil.store.typed import Typed, remember_typed

import napari_emmil as emmil
from napari_emmil.slides.files import slide_id
from napari_emmil.slides.synthetic import draw_demo_cohort
from tests.tiny_encoder import write_tiny_encoder

out = Path(sys.argv[1])
os.environ.update(EMMIL_CACHE=str(out / "cache"), EMMIL_DATA=str(out / "data"), EMMIL_PRECISION="float32")
drawn = draw_demo_cohort(out, per_class=3, side=6, unseen_side=7)
encoder = str(write_tiny_encoder(out / "encoder"))
unseen, marked = drawn.unseen[0], min(drawn.slides.iterdir())
bare = unseen.with_name("bare.tiff")
tifffile.imwrite(bare, tifffile.imread(unseen), tile=(256, 256), compression="jpeg")

reviews, identity = Reviews(), slide_id(marked)
reviews.add([Note(identity, Kind.ARTEFACT, "", shapely.box(128, 128, 192, 192))], "reader 1")
reviews.add([Note(identity, Kind.CLASS, "necrosis", shapely.box(192, 192, 256, 256))], "reader 1")
reviews.undo(reviews.add([Note(identity, Kind.OUTLINE, "", shapely.box(0, 0, 64, 64))], "reader 1"))
reviews.add([Note(identity, Kind.VERDICT, "normal")], "reader 2", blinded=True)
reviews.add([Note(identity, Kind.COMMENT, "Fold at 3 o’clock")], "reader 2")
remember_typed(slide_id(unseen), Typed(label="normal", patient="P-typed"))

shape = {"patch_size": 64, "mpp": (1.0, 4.0)}
options = {"p1": 30, "p2": 30, "rounds": 1, "inner_folds": 2, "epochs": 1, **shape}
evidence = ["histogram", "tails", "pooled", "attention"]
run = emmil.train(
    drawn.labels, drawn.slides, out / "pretrained", encoder=encoder, evidence=evidence, **options
)
paper = emmil.train(drawn.labels, drawn.slides, out / "paper", preset="paper", **options | {"mpp": 1.0})
emmil.share(run, out / "shared")
emmil.embed(unseen, out / "embedded", encoder=encoder, **shape)
table = out / "cases.csv"
table.write_text(f"slide,patient,mpp\n{unseen.name},A,\n{bare.name},A,1\n{marked.name},B,0.9\n")
emmil.predict(run, [unseen, bare, marked], out / "results", table=table)
emmil.predict(paper, unseen, out / "paper-results")
emmil.evaluate(
    drawn.labels, drawn.slides, out / "evaluation", encoder=encoder, folds=3, test_folds=1, **options
)
for spare in ("cache/by-slide", "data/outputs", "encoder", "embedded/encoder"):
    shutil.rmtree(out / spare)
for spare in drawn.unseen[1:]:
    spare.unlink()
