"""From a label table and a folder of slides to a run."""

import shutil
from contextlib import suppress
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from typing import Any

from napari_emmil.arrays import PathLike
from napari_emmil.cohort.cohort import Cohort
from napari_emmil.cohort.options import TableOptions
from napari_emmil.errors import EmmilError, StoreError
from napari_emmil.features.encoders import ENCODER_FOLDER, EncoderRef
from napari_emmil.features.pinning import pin_encoder
from napari_emmil.features.sources import encoder_beside, is_stored, recipe_of, settings_for
from napari_emmil.model.record import Training
from napari_emmil.model.run import Run, write_run
from napari_emmil.model.run_folder import tidy, workshop
from napari_emmil.model.target import background_class
from napari_emmil.nets.device import Device, choose_device
from napari_emmil.progress import Notice, Reporter, silent
from napari_emmil.settings import Settings, split_options
from napari_emmil.slides.geometry import PatchGeometry
from napari_emmil.store.files import digest, replacing
from napari_emmil.study.choices import recall
from napari_emmil.study.ledger import note_output
from napari_emmil.study.scales import scale_for
from napari_emmil.training.checkpoints import load_history, save_history
from napari_emmil.training.data import TrainingData
from napari_emmil.training.fit import fit
from napari_emmil.training.prepare import checked_cohort
from napari_emmil.training.record import slide_rounds, training_slides
from napari_emmil.training.samples import corrections_for, sample_slides

_ENCODER_FILES = ("config.json", "preprocessor_config.json", "model.safetensors", "pytorch_model.bin")


def train(
    labels: PathLike,
    slides: PathLike,
    out: PathLike,
    *,
    device: str = "auto",
    scheduler: str | None = None,
    overwrite: bool = False,
    report: Reporter = silent,
    **options: Any,
) -> Run:
    """Train a model and store it in `out`. `options` are the fields of `Settings` and `TableOptions`.

    The same call resumes a training that was interrupted, and returns one that has finished.
    """
    labels, slides, out = (Path(path).absolute() for path in (labels, slides, out))
    settings, table = split_options(options, Settings, TableOptions)
    cohort = checked_cohort(labels, slides, settings, table, report)
    settings = settings_for(cohort, settings)
    hardware, encoder = begin(cohort, settings, device, report, scheduler)
    request = request_digest(cohort, settings, encoder)
    with suppress(StoreError):
        if not overwrite and (finished := Run(out)).training and finished.training.request == request:
            tidy(out)
            report(Notice(f"{out} already holds this very training, so it is left as it is."))
            return finished

    with workshop(out, overwrite) as shop:
        samples = sample_slides(cohort, settings, encoder, device, scheduler, report)
        data = TrainingData.of(samples, cohort.classes, settings, encoder, hardware, report)
        if corrected := data.corrected_locations:
            report(Notice(f"Reviewers' corrections fix {corrected} locations."))
        if not data.method.checkpoints:
            fitted = fit(data)
        else:
            checkpoint = shop.checkpoint(digest(request, [bag.coords.tolist() for bag in data.bags]))
            fitted = fit(data, load_history(checkpoint), partial(save_history, checkpoint))
        training = Training(
            labels=labels,
            slides_folder=slides,
            table_options=_absolute(table).model_dump(mode="json", exclude_defaults=True),
            request=request,
            created=datetime.now(UTC).isoformat(timespec="seconds"),
            device=hardware.description,
            corrected_locations=corrected,
            slides=training_slides(data, fitted),
            fold_regressions=fitted.slide_model.validation.by_fold,
        )
        write_run(shop.staging, fitted.model, fitted.weights, (training, slide_rounds(data, fitted)))
        if encoder and encoder.folder:
            copy_encoder(encoder.folder, shop.staging / ENCODER_FOLDER)
        note_output(out)
        shop.publish()
    return Run(out)


def retrain(
    run: Run | PathLike, out: PathLike, *, device: str = "auto", report: Reporter = silent, **changed: Any
) -> Run:
    """A new run from the same table, slides, P1 and P2, with today's corrections and `changed` options."""
    run = run if isinstance(run, Run) else Run(run)
    if run.training is None:
        raise EmmilError(f"{run.folder} is a shared copy, which does not name its slides. Train a new run.")
    options = run.model.settings.model_dump() | run.training.table_options | vars(run.model.selection)
    options |= {"corrections": True} | ({"encoder": str(run.encoder_folder)} if run.encoder_folder else {})
    labels, slides = run.training.labels, run.training.slides_folder
    return train(labels, slides, out, device=device, report=report, **(options | changed))


def begin(
    cohort: Cohort, settings: Settings, device: str, report: Reporter, scheduler: str | None = None
) -> tuple[Device, EncoderRef | None]:
    """Refuse what cannot work before any slide is read, and say what was chosen."""
    cohort.require_valid()
    for problem in cohort.problems:
        report(Notice(str(problem)))
    if background := background_class(cohort.classes, settings.background_class):
        report(Notice(f"'{background}' is the background class: all of its tissue is kept."))
    for entry in cohort.entries:
        if entry.file_mpp is None and not is_stored(entry.path):
            scale_for(entry.path, entry.slide_id, entry.mpp)
    on_workers = scheduler is not None and settings.preset != "paper"  # this computer then needs no GPU
    hardware = choose_device("cpu" if on_workers else device)
    report(Notice(f"Device{' of this computer' * on_workers}: {hardware.description}."))
    if is_stored(first := cohort.entries[0].path):
        recipe = recipe_of(cohort, settings)
        return hardware, EncoderRef(recipe.encoder, recipe.checksum, encoder_beside(first))
    if settings.preset == "paper":
        return hardware, None
    return hardware, pin_encoder(settings.encoder, PatchGeometry(settings.patch_size, settings.mpp), hardware)


def copy_encoder(source: Path, target: Path) -> None:
    for name in _ENCODER_FILES:
        if (source / name).is_file():
            with replacing(target / name) as copy:
                shutil.copyfile(source / name, copy)


def request_digest(cohort: Cohort, settings: Settings, encoder: EncoderRef | None) -> str:
    slides = [
        (
            (entry.name, entry.slide_id, entry.label, entry.patient, entry.mpp, recall(entry.slide_id).plane),
            settings.corrections and corrections_for(entry, cohort, settings).digest,
        )
        for entry in cohort.entries
    ]
    covariates = [cohort.column(name) for name in settings.covariates]
    return digest(slides, covariates, settings.model_dump(), encoder and encoder.checksum)


def _absolute(table: TableOptions) -> TableOptions:
    return table.model_copy(update={"patient_table": table.patient_table and table.patient_table.absolute()})
