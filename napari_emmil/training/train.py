"""From a label table and a folder of slides to a run."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime
from functools import partial
from importlib.metadata import version
from pathlib import Path
from platform import python_version
from typing import Any

from napari_emmil.arrays import PathLike
from napari_emmil.cohort.cohort import Cohort
from napari_emmil.cohort.tables.table import target_name
from napari_emmil.errors import EmmilError, StoreError
from napari_emmil.features.cohorts import settings_for
from napari_emmil.features.encoders import ENCODER_FOLDER, copy_encoder
from napari_emmil.frames import TableLike, is_frame
from napari_emmil.model.record import Training
from napari_emmil.model.run import INDEX, Run, write_run
from napari_emmil.model.run_folder import tidy, writing_run
from napari_emmil.model.study_runs import foreign_classes, trained_target
from napari_emmil.nets.encoders.known import with_encoder_defaults
from napari_emmil.progress import Notice, Reporter, silent
from napari_emmil.settings import Settings
from napari_emmil.store.files import digest, write_bytes
from napari_emmil.study.ledger import note_output
from napari_emmil.study.setup import Setup
from napari_emmil.study.study import Study
from napari_emmil.text import column_key
from napari_emmil.training.checkpoints import load_history, save_history
from napari_emmil.training.data import TrainingData
from napari_emmil.training.fit import fit
from napari_emmil.training.preparation.check import Slides, checked_cohort
from napari_emmil.training.preparation.prepare import begin, cohort_marks, request_digest
from napari_emmil.training.record import slide_rounds, training_slides
from napari_emmil.training.samples import sample_slides

_SOFTWARE = ("napari-emmil", "torch", "timm", "numpy", "scipy", "scikit-learn")


def train(
    labels: "TableLike | None" = None,
    slides: Slides = None,
    out: PathLike | None = None,
    *,
    study: Study | PathLike | None = None,
    device: str = "auto",
    scheduler: str | None = None,
    overwrite: bool = False,
    report: Reporter = silent,
    **options: Any,
) -> Run:
    """Train a model and store it in `out`. `options` are the fields of `Settings` and `TableOptions`.

    A `study` supplies whatever is not given, and its marks. The same call resumes a training that was
    interrupted, and returns one that has finished.
    """
    study = Study.open(study)
    setup, cohort = checked_cohort(study.setup, study, report, labels, slides, options)
    return _train(setup, cohort, study, out, device, scheduler, overwrite, report, {})


def retrain(
    run: Run | PathLike,
    out: PathLike | None = None,
    *,
    study: Study | PathLike | None = None,
    labels: "TableLike | None" = None,
    slides: Slides = None,
    device: str = "auto",
    scheduler: str | None = None,
    overwrite: bool = False,
    report: Reporter = silent,
    **changed: Any,
) -> Run:
    """A new run with the same P1, P2 and folds, from today's table and marks, and with `changed` options.

    The study is the one in which the run lies, unless another is given. `labels` and `slides` say where the
    table and the slides have moved to. Where the search declined EM, it is asked again.
    """
    run = Run.open(run)
    if (training := run.training) is None:
        raise EmmilError(f"{run.folder} is a shared copy, which does not name its slides. Train a new run.")
    study = Study.around(run.folder) if study is None else Study.open(study)
    options = run.model.settings.model_dump() | {"corrections": True}
    options |= {} if run.model.declined_em else vars(run.model.selection)
    options |= {"encoder": str(run.encoder_folder)} if run.encoder_folder else {}
    if "encoder" in changed:  # what was only the last encoder's default gives way to the new one's
        usual = with_encoder_defaults(Settings(encoder=options["encoder"]))
        for name in ("patch_size", "mpp"):
            if options[name] == getattr(usual, name):
                del options[name]
    if (stored := study.setup).labels is None:
        stored = run_setup(run.folder, training)
    elif column_key(target_name(stored.table)) != column_key(trained_target(training)):
        own = run_setup(run.folder, training)  # the study is set up for another of its targets
        stored = replace(stored, labels=own.labels, table=own.table)
    if training.corrected_locations and study.folder is None:
        report(Notice(f"{run.folder.name} was trained with marks. Without a study, this training has none."))
    known = {slide.slide_id: slide.name for slide in training.slides}
    setup, cohort = checked_cohort(stored, study, report, labels, slides, options | changed, known=known)
    held_out = {slide.slide_id: slide.held_out_by for slide in training.slides}
    folds = {e.patient: fold for e in cohort.entries if (fold := held_out.get(e.slide_id)) is not None}
    reshuffled = any(
        getattr(setup.settings, name) != getattr(run.model.settings, name) for name in ("seed", "inner_folds")
    )
    kept = {} if reshuffled else folds, run.model.encoder_checksum
    return _train(setup, cohort, study, out, device, scheduler, overwrite, report, *kept)


def _train(
    setup: Setup,
    cohort: Cohort,
    study: Study,
    place: PathLike | None,
    device: str,
    scheduler: str | None,
    overwrite: bool,
    report: Reporter,
    earlier_folds: Mapping[str, int],
    earlier_encoder: str | None = None,
) -> Run:
    assert setup.labels
    settings = settings_for(cohort, setup.settings)
    hardware, encoder = begin(cohort, settings, study, device, report, scheduler, earlier_encoder)
    foreign = foreign_classes(study, setup.table, cohort.classes)
    marks = cohort_marks(cohort, settings, study, foreign, report)
    request = digest(request_digest(cohort, marks, settings, encoder), earlier_folds)
    if place is None:
        out = study.output_for("run", lambda last: not (last / INDEX).exists() or _holds(last, request))
    else:
        out = Path(place).absolute()
    if not overwrite and _holds(out, request):
        tidy(out)
        report(Notice(f"{out} already holds this very training, so it is left as it is."))
        return Run(out)

    with writing_run(out, overwrite) as folder:
        samples = sample_slides(cohort, marks, settings, encoder, device, scheduler, report)
        data = TrainingData.of(
            samples, cohort.classes, settings, encoder, hardware, report, earlier_folds, scheduler
        )
        if marked := data.corrected_locations:
            report(Notice(f"Reviewers' marks fix {marked} locations."))
        if not data.method.checkpoints:
            fitted = fit(data)
        else:
            checkpoint = folder.checkpoint(digest(request, [bag.coords.tolist() for bag in data.bags]))
            fitted = fit(data, load_history(checkpoint), partial(save_history, checkpoint))
        table = setup.table.model_dump(mode="json", exclude_defaults=True)
        if second := setup.table.patient_table:
            table["patient_table"] = str(_kept_table(second, folder.staging))
        training = Training(
            labels=_kept_table(setup.labels, folder.staging),
            slides_folder=setup.slides[0],
            other_folders=setup.slides[1:],
            table_options=table,
            merge=dict(cohort.merge),
            request=request,
            created=datetime.now(UTC).isoformat(timespec="seconds"),
            software={"python": python_version()} | {name: version(name) for name in _SOFTWARE},
            device=hardware.description,
            corrected_locations=marked,
            slides=training_slides(fitted),
            fold_regressions=fitted.slide_model.validation.by_fold,
            foreign_classes=foreign,
        )
        write_run(folder.staging, fitted.model, fitted.weights, (training, slide_rounds(fitted)))
        if encoder and encoder.folder:
            copy_encoder(encoder.folder, folder.staging / ENCODER_FOLDER)
        note_output(out)
        folder.publish()
    return Run(out)


def _kept_table(path: Path, run: Path) -> Path:
    """A DataFrame has no file of its own, so the run keeps one, and names it by a relative path."""
    if not is_frame(path):
        return path
    write_bytes(run / path.name, path.read_bytes())
    return Path(path.name)


def run_setup(run: Path, training: Training) -> Setup:
    """The table and the slides that the run in that folder was trained from."""
    options = dict(training.table_options)
    if second := options.get("patient_table"):
        options["patient_table"] = run / second
    return Setup().updated(run / training.labels, training.slide_folders, **options)


def _holds(folder: Path, request: str) -> bool:
    with suppress(StoreError):
        training = Run(folder).training
        return training is not None and training.request == request
    return False
