"""Save one class's smoothed probability map as an image with one pixel for each location.

python examples/patch_maps.py RUN SLIDE CLASS map.png
"""

import sys

import matplotlib.image
import numpy as np

import napari_emmil

folder, slide, name, picture = sys.argv[1:]
run = napari_emmil.Run(folder)
result = napari_emmil.analyse(run, slide)

image = np.full(result.grid.shape, np.nan)  # glass stays transparent
rows, columns = result.cells.T
image[rows, columns] = result.smoothed(sigma=1)[:, run.model.patch_classes.index(name)]
matplotlib.image.imsave(picture, image, vmin=0, vmax=1)
print(f"{(image > 0.5).sum() * result.grid.cell_mm2:.2f} mm² resembles slides labelled {name}")
