"""The demo: a synthetic cohort, a run trained on it, and its answers for unseen slides. All offline."""

from dataclasses import dataclass
from pathlib import Path

from napari_emmil.arrays import PathLike
from napari_emmil.errors import EmmilError
from napari_emmil.export.formats import export_path
from napari_emmil.prediction.batch import predict
from napari_emmil.progress import Reporter, silent
from napari_emmil.slides.synthetic.cohort import draw_demo_cohort
from napari_emmil.store.files import write_bytes, writing
from napari_emmil.training.train import train

_MARK = "README.txt"
_ABOUT = b"Written by `emmil demo`. Every slide here is synthetic. The folder can be deleted.\n"


@dataclass(frozen=True)
class Demo:
    run: Path
    labels: Path
    slides: Path
    unseen: list[Path]
    pictures: list[Path]


def demo(out: PathLike = "emmil-demo", *, device: str = "auto", report: Reporter = silent) -> Demo:
    """Draw, train and predict in `out`. A second call finds the work done."""
    out = Path(out).absolute()
    with writing(out):
        is_ours = (out / _MARK).is_file() and (out / _MARK).read_bytes() == _ABOUT
        if not is_ours and out.exists() and any(out.iterdir()):
            raise EmmilError(f"{out} holds other files. Give the demo a new or empty folder with --out.")
        write_bytes(out / _MARK, _ABOUT)
        cohort = draw_demo_cohort(out, per_class=20, side=14, report=report)
    # Half of the patients are held out: calibrating a 90% conformal set takes nine of each class.
    run = train(
        cohort.labels,
        cohort.slides,
        out / "run",
        preset="paper",
        patch_size=cohort.patch_size,
        mpp=cohort.mpp,
        p1=40,
        p2=30,
        rounds=3,
        inner_folds=2,
        corrections=False,
        device=device,
        report=report,
    )
    answers = predict(run, cohort.unseen, out / "predictions", export=["png"], device=device, report=report)
    pictures = [export_path("png", out / "predictions", each.slide) for each in answers]
    return Demo(run.folder, cohort.labels, cohort.slides, list(cohort.unseen), pictures)
