"""The one inference path, behind the widgets, the command line and the API."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import lru_cache
from importlib import import_module
from pathlib import Path

from napari_emmil.errors import StoreError
from napari_emmil.features.block_order import Focus, unfocused
from napari_emmil.features.encoders import EncoderRef, NetworkRef, load_networks
from napari_emmil.features.events import CellsScored
from napari_emmil.features.extract import Block, SlideTask, embed_slide, require_cells, without_exclusions
from napari_emmil.features.sources import is_stored
from napari_emmil.model.predictor import Predictor
from napari_emmil.model.result import Inputs, SlideResult, read_result, write_result
from napari_emmil.model.run import Run, network_of
from napari_emmil.prediction.kept_results import cached_result_path, covariate_cells, portable_result_path
from napari_emmil.prediction.subjects import Pairing, subject_of
from napari_emmil.progress import Reporter, silent
from napari_emmil.slides.tissue.quality import Quality
from napari_emmil.store.cache import Cache
from napari_emmil.study.corrections import Corrections, corrections_of


@dataclass(frozen=True)
class Request:
    """All that analysing one slide depends on. It is made where the user's choices are, and pickles."""

    run: Path
    run_id: str
    slide: Path
    slide_id: str
    inputs: Inputs
    corrections: Corrections
    device: str
    encoder_folder: Path | None = None
    pairing: Pairing | None = None
    results: Path | None = None
    """The `results` folder of a batch, from which it resumes when its workers' caches are gone."""

    @property
    def task(self) -> SlideTask:
        run, _, network = load_run(self.run, self.run_id, self.encoder_folder)
        reading = self.slide, self.slide_id, self.inputs.mpp, self.inputs.plane
        return SlideTask.of(*reading, run.model.settings, network, self.device)


def analyse(
    run: Run,
    slide: Path,
    *,
    device: str = "auto",
    mpp: float | None = None,
    covariates: Mapping[str, str] | None = None,
    report: Reporter = silent,
    focus: Focus = unfocused,
) -> SlideResult:
    """What the run says of one slide. `mpp` overrides the file's scale, and is remembered if it has none."""
    request = make_request(run, Path(slide), device=device, mpp=mpp, covariates=covariates)
    return serve(request, report, focus, watched=True)


def make_request(
    run: Run,
    slide: Path,
    *,
    device: str,
    mpp: float | None = None,
    fallback_mpp: float | None = None,
    covariates: Mapping[str, str] | None = None,
    encoder_folder: Path | None = None,
    images: Sequence[Path] = (),
    results: Path | None = None,
) -> Request:
    subject = subject_of(run, slide, mpp, fallback_mpp, images)
    identity, corrections = subject.slide_id, corrections_of(subject.slide_id)
    inputs = Inputs(
        mpp=subject.mpp,
        plane=subject.plane,
        exclusions=corrections.exclusions,
        covariates=covariate_cells(run, covariates or {}),
    )
    what = (run.folder, run.model.id, slide.absolute(), identity, inputs, corrections)
    return Request(*what, device, encoder_folder, subject.pairing, results)


def serve(
    request: Request, report: Reporter = silent, focus: Focus = unfocused, *, watched: bool = False
) -> SlideResult:
    """The kept result if it still holds; otherwise a new one, which is kept.

    If it is `watched`, each block's probabilities are reported as they come.
    """
    run, judge, _ = load_run(request.run, request.run_id, request.encoder_folder)
    cache, pairing = Cache(), request.pairing
    kept = cached_result_path(cache, run, request.slide_id)
    places = [kept, portable_result_path(request.results, request.slide_id)] if request.results else [kept]
    for place in [] if is_stored(request.slide) else places:  # features are quick, and may have changed
        with suppress(StoreError):
            result = read_result(place)
            holds = (result.summary.run_id, result.summary.inputs) == (request.run_id, request.inputs)
            if holds and Quality.UNREADABLE not in result.quality:
                cache.used(kept)
                return result

    trained_as = pairing.features_id if pairing else request.slide_id
    fold_choice = judge.fold_choice(run.training, run.training_slide(trained_as))

    def show(block: Block) -> None:
        good = block.quality == Quality.TISSUE
        probabilities = judge.probabilities(block.vectors, block.index, fold_choice.members)
        report(CellsScored(block.rows[good], probabilities[good]))

    embeddings = without_exclusions(
        embed_slide(request.task, report, focus, show if watched else None), request.corrections
    )
    require_cells(embeddings, request.slide.name)
    if pairing:
        header = embeddings.header.model_copy(update={"bounds_origin": pairing.bounds_origin})
        embeddings = replace(embeddings, header=header)
    result = judge.result(embeddings, request.inputs, fold_choice)
    if embeddings.boxes is not None:
        result = replace(result, boxes=embeddings.boxes)
    write_result(kept, result)
    cache.added(kept)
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
    judge = Predictor(run.model, run.weights())
    if not judge.is_complete():
        raise StoreError(f"The run {folder} is damaged: its weights do not fit its model. Copy it again.")
    return run, judge, network_of(run, encoder_folder)
