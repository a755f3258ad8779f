"""The one inference path, behind the widgets, the command line and the API."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import lru_cache
from importlib import import_module
from pathlib import Path

from napari_emmil.arrays import PathLike
from napari_emmil.errors import StoreError
from napari_emmil.features.block_order import Focus, unfocused
from napari_emmil.features.encoders import EncoderRef, NetworkRef, load_networks
from napari_emmil.features.events import CellsScored
from napari_emmil.features.extract import embed_slide, without_exclusions
from napari_emmil.features.sources.choose import source_of
from napari_emmil.features.task import Block, SlideTask
from napari_emmil.model.detail import may_have_detail, readout
from napari_emmil.model.predictor import Predictor
from napari_emmil.model.result import SlideResult, write_result
from napari_emmil.model.run import Run, network_of
from napari_emmil.model.scenes import scenes_note
from napari_emmil.nets.precision import Precision, asked_precision
from napari_emmil.prediction.kept_results import ResultKey
from napari_emmil.prediction.slides import features_for, resolve_for
from napari_emmil.progress import Reporter, silent
from napari_emmil.slides.ref import SlideRef
from napari_emmil.slides.tissue.quality import Quality
from napari_emmil.store.cache import Cache
from napari_emmil.study.marks import Marks
from napari_emmil.study.old_record import name_ignored_marks
from napari_emmil.study.study import Study


@dataclass(frozen=True)
class Request:
    """All that analysing one slide depends on. It is made where the study is, and pickles."""

    run: Path
    run_id: str
    slide: SlideRef
    marks: Marks
    columns: Mapping[str, str] = field(default_factory=dict)
    """Its row of a table."""
    device: str = "auto"
    encoder_folder: Path | None = None
    kept: Path | None = None
    """Its result in a batch's folder, from which the batch resumes when its workers' caches are gone."""
    precision: Precision = field(default_factory=asked_precision)

    def load(self) -> tuple[Run, Predictor, NetworkRef]:
        return load_run(self.run, self.run_id, self.encoder_folder)

    @property
    def key(self) -> ResultKey:
        return ResultKey.of(self.load()[0].model, self.slide, self.marks, self.columns, self.precision)

    @property
    def task(self) -> SlideTask:
        run, _, network = self.load()
        task = SlideTask.of(self.slide, run.model.settings, network, self.device)
        return replace(task, precision=self.precision)

    @property
    def detail_task(self) -> SlideTask:
        """With a readout, if there may be detail."""
        run, predictor, _ = self.load()
        if not (may_have_detail(run.model) and source_of(self.slide.path).has_pixels):
            return self.task
        members = predictor.fold_choice(run.training, run.training_slide(self.slide.slide_id)).members
        return replace(self.task, readout=readout(predictor.weights, members))

    @property
    def picture(self) -> SlideRef | None:
        """Where its pixels are, if anywhere."""
        slide = replace(self.slide, path=self.slide.shown, image=None)
        return slide if source_of(slide.path).has_pixels else None


def analyse(
    run: Run | PathLike,
    slide: PathLike,
    *,
    study: Study | PathLike | None = None,
    device: str = "auto",
    mpp: float | None = None,
    covariates: Mapping[str, str] | None = None,
    report: Reporter = silent,
    focus: Focus = unfocused,
) -> SlideResult:
    """What the run says of one slide. `mpp` overrides the file's scale, and is remembered if it has none."""
    run, path, study = Run.open(run), Path(slide), Study.open(study)
    features = features_for(run, path, study)
    given = source_of(features or path).ref(features or path, mpp=mpp)
    found = resolve_for(run, given, study, images=[path] if features else ())
    name_ignored_marks(study, [found], report)
    request = Request(run.folder, run.model.id, found, study.marks(found.slide_id), covariates or {}, device)
    return serve(request, report, focus, watched=True, detail=True)


def serve(
    request: Request,
    report: Reporter = silent,
    focus: Focus = unfocused,
    *,
    watched: bool = False,
    detail: bool = False,
) -> SlideResult:
    """The kept result if it still holds; otherwise a new one, which is kept.

    If it is `watched`, each block's probabilities are reported as they come. With `detail`, a pass through
    the encoder also leaves its parts in the cache.
    """
    (run, predictor, _), slide, key = request.load(), request.slide, request.key
    source = source_of(slide.path)
    if source.has_pixels and (result := key.kept_result(request.kept)):  # features may have changed
        return result

    trained = run.training_slide(slide.slide_id)
    if slide.image and not trained:
        trained = run.training_slide(source.slide_id(slide.path))
    fold_choice = predictor.fold_choice(run.training, trained)

    def show(block: Block) -> None:
        good = block.quality == Quality.TISSUE
        probabilities = predictor.probabilities(block.vectors, block.index, fold_choice.members)
        report(CellsScored(block.rows[good], probabilities[good]))

    task = request.detail_task if detail else request.task
    whole = embed_slide(task, report, focus, show if watched else None)
    embeddings = without_exclusions(whole, request.marks, slide.path.name)
    if slide.image:
        with slide.open() as image:
            header = embeddings.header.model_copy(update={"bounds_origin": image.bounds[:2]})
        embeddings = replace(embeddings, header=header)
    result = predictor.result(embeddings, key.inputs, fold_choice)
    result = predictor.with_artefacts(result, whole, fold_choice.members)
    if said := scenes_note(result, embeddings.header):
        note = f"{said} {result.summary.note}".strip()
        result = replace(result, summary=result.summary.model_copy(update={"note": note}))
    with Cache().adding(key.cache_path) as path:
        write_result(path, result)
    return result


def prepare(folder: Path | None = None, run_id: str = "") -> None:
    """Import and load what a first slide would otherwise wait for. It raises rather than download."""
    from napari_emmil.nets.device import choose_device
    from napari_emmil.nets.encoders.hub import find_files

    import_module("napari_emmil.nets.encoders.load")
    import_module("napari_emmil.features.from_pixels")
    if folder:
        run, _, network = load_run(folder, run_id, None)
        if isinstance(network, EncoderRef):
            find_files(network.name, network.folder, download=False)
        load_networks(network, run.model.geometry, choose_device())


@lru_cache(maxsize=2)
def load_run(folder: Path, run_id: str, encoder_folder: Path | None) -> tuple[Run, Predictor, NetworkRef]:
    run = Run(folder)
    if run.model.id != run_id:
        raise StoreError(f"The run {folder} was replaced while it was in use. Open it again.")
    predictor = Predictor(run.model, run.weights())
    if not predictor.is_complete():
        raise StoreError(f"The run {folder} is damaged: its weights do not fit its model. Copy it again.")
    return run, predictor, network_of(run, encoder_folder)
