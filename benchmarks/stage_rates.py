"""Patches per second of reading alone, and of the network alone, each on every core. Prints JSON.

python benchmarks/stage_rates.py RUN SLIDE
"""

import json
import sys

from workbench import seconds

from napari_emmil.features.encoders import load_networks
from napari_emmil.model.run import Run, network_of
from napari_emmil.nets.device import choose_device
from napari_emmil.nets.streams import run_streams
from napari_emmil.slides.patches import PatchReader, split_blocks
from napari_emmil.slides.slide import open_slide
from napari_emmil.slides.tissue.find import find_tissue

run, device = Run(sys.argv[1]), choose_device("cpu")
geometry = run.model.geometry
with open_slide(sys.argv[2]) as slide:
    reader, cells, read = PatchReader(slide, geometry), find_tissue(slide, geometry).cells, []
    blocks = [cells[rows] for rows in split_blocks(cells)]
    reading = seconds(lambda: read.extend(run_streams(reader.read, blocks, device)))
network = load_networks(network_of(run), geometry, device)[0]
scoring = seconds(lambda: list(run_streams(network, (each.pixels[0] for each in read), device)))
print(json.dumps({"reading": len(cells) / reading, "network": len(cells) / scoring}))
