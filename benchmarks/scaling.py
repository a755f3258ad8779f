"""Time and peak memory at ten times the slides or pixels. Prints Markdown tables.

    python benchmarks/scaling.py WORK [--parts train predict em predict_giant detail_giant]

WORK needs 6 GB, and 4.5 GB more for the giants, which take minutes and run only when they are named.
"""

import shutil
from pathlib import Path

import numpy as np
from reference import print_table
from workbench import EMMIL, big_slide, full_size_run, measure, seconds, start

from napari_emmil.features.embeddings import Embeddings, Header
from napari_emmil.features.emmil_files import Origin, write_embedded
from napari_emmil.features.recipe import Recipe
from napari_emmil.mil.bags import Bag
from napari_emmil.mil.em import run_em
from napari_emmil.mil.heads import HeadLearner
from napari_emmil.mil.projection import WIDTH as PROJECTED_WIDTH
from napari_emmil.mil.thresholds import Selection
from napari_emmil.settings import Settings
from napari_emmil.slides.files import slide_id
from napari_emmil.slides.geometry import Grid, Spacing
from napari_emmil.slides.tissue.quality import Quality
from napari_emmil.store.cache import Cache
from napari_emmil.store.files import digest

GRID = Grid(20, 50, 400, 400, Spacing(0.5, 0.5))
CELLS = np.argwhere(np.ones((GRID.rows, GRID.columns))).astype(np.int32)
WIDTH, POOL = 1536, 10_000
CLASSES = ("normal", "tumour")
MANY_CORES = (
    "-c",
    "import joblib, runpy; joblib.cpu_count = lambda: 64; runpy.run_module('napari_emmil', None, '__main__')",
)
"""`emmil` with all its fold models side by side, which takes the most memory."""


def lesion(number: int, rng: np.random.Generator) -> np.ndarray:
    """Every second slide has a disc of tumour."""
    return np.linalg.norm(CELLS - rng.choice(CELLS), axis=1) < rng.uniform(4, 14) * (number % 2)


def write_features(folder: Path, slides: int) -> None:
    """Synthetic embeddings at two scales, as `emmil embed` would store them."""
    rng = np.random.default_rng(0)
    factors = rng.standard_normal((2, POOL, 64), np.float32)
    factors[1, :, 0] += 1.5
    pool = (factors @ rng.standard_normal((64, WIDTH), np.float32)).astype(np.float16)
    for rows in pool:
        rows += 4 * rng.standard_normal(rows.shape, np.float32)
    _, corners, shared = np.unique(CELLS // 2, axis=0, return_index=True, return_inverse=True)
    index = np.arange(len(CELLS), dtype=np.int32), shared.ravel().astype(np.int32)
    quality = np.full((GRID.rows, GRID.columns), Quality.TISSUE, np.uint8)
    recipe = Recipe.of(Settings(), "synthetic", "0" * 64)
    same = {"depth": 0, "scanner": "", "spacing": GRID.spacing, "mpp": None, "plane": 0, "locations": 1000}
    for number in range(slides):
        identity, tumour = digest(number), lesion(number, rng).astype(int)
        vectors = tuple(pool[kind, rng.integers(POOL, size=len(kind))] for kind in (tumour, tumour[corners]))
        shifts = tuple(rng.normal(size=(count, WIDTH)).astype(np.float16) for count in (32, 16))
        header = Header(slide_id=identity, grid=GRID, bounds_origin=(0, 0))
        write_embedded(
            folder / f"{number}.svs.emmil",
            Origin(slide_id=identity, place=identity, recipe=recipe, **same),
            Embeddings(header, quality, CELLS, vectors, index, shifts),
        )


def train() -> None:
    folder, rows = Path("features"), []
    if not (folder / "999.svs.emmil").exists():
        write_features(folder, 1000)
    for slides in (100, 1000):
        table = Path(f"{slides}.csv")
        table.write_text("slide,label\n" + "".join(f"{i}.svs,{CLASSES[i % 2]}\n" for i in range(slides)))
        time, peak = measure(*MANY_CORES, "train", table, "--slides", folder, "--out", "run", "--overwrite")
        rows.append([f"{slides:,}", f"{time:.0f}", f"{peak:.1f}"])
    print_table([f"Default `train`: slides of 1,000 locations, {WIDTH:,} wide", "Seconds", "Peak GiB"], rows)


def predict(name: str = "5 gigapixels", *size: int, detail: bool = False) -> None:
    run = full_size_run("pretrained") if detail else full_size_run("paper-1", preset="paper", mpp=0.5)
    slide, exports = big_slide(name.replace(" ", "-"), *size), ["--export=detail,geojson,html,png"] * detail
    Cache().clear(slide_id(slide))
    shutil.rmtree("predicted", ignore_errors=True)
    time, peak = measure(*EMMIL, "predict", run, slide, "--out", "predicted", *exports)
    locations = len(Path("predicted/patches", f"{slide.name}.csv").read_text().splitlines()) - 1
    model = "default model, with every export that has detail" if detail else "Table 1 CNN at one scale"
    header = [f"`predict`, {model}", "Locations", "Seconds", "Peak GiB"]
    print_table(header, [[name, f"{locations:,}", f"{time:.0f}", f"{peak:.2f}"]])


def predict_giant() -> None:
    predict("15.6 gigapixels", 176_640, 88_320)


def detail_giant() -> None:
    predict("15.6 gigapixels", 176_640, 88_320, detail=True)


def em() -> None:
    rng, settings, bags, features = np.random.default_rng(0), Settings(), [], {}
    for number in range(100):
        bags.append(Bag(str(number), CELLS, number % 2, str(number)))
        features[str(number)] = rng.standard_normal((2, len(CELLS), PROJECTED_WIDTH), np.float32)
        features[str(number)][:, lesion(number, rng), 0] += 1.5
    learner, rounds = HeadLearner(features, len(CLASSES), settings.epochs), []
    run = run_em(bags, learner, Selection(80, 80, settings.sigma), rounds=settings.rounds, background=0)
    time = seconds(lambda: rounds.extend(run))
    header = ["One EM run on projected embeddings, two scales", "M steps", "Seconds"]
    print_table(header, [[f"{len(bags) * len(CELLS):,} locations", len(rounds), f"{time:.1f}"]])


if __name__ == "__main__":
    # EM comes last: it runs in this process, whose peak a later child would inherit.
    parts = {part.__name__: part for part in (train, predict, predict_giant, detail_giant, em)}
    chosen = start(__doc__, ["train", "predict", "em"], ["predict_giant", "detail_giant"]).parts
    for name in filter(chosen.__contains__, parts):
        parts[name]()
