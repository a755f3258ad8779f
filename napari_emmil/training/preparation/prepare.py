"""What a training and a cross-validation settle before any slide is read."""

from collections.abc import Collection, Mapping

from napari_emmil.cohort.cohort import Cohort
from napari_emmil.features.cohorts import has_pixels, recipe_of
from napari_emmil.features.encoders import EncoderRef
from napari_emmil.features.pinning import as_computed, pin_encoder
from napari_emmil.features.recipe import has_map
from napari_emmil.features.sources.choose import source_of
from napari_emmil.model.target import stated_target
from napari_emmil.nets.device import Device, choose_device
from napari_emmil.nets.precision import asked_precision
from napari_emmil.progress import Notice, Reporter
from napari_emmil.settings import Settings
from napari_emmil.slides.geometry import PatchGeometry
from napari_emmil.store.files import digest
from napari_emmil.study.marks import Marks
from napari_emmil.study.old_record import name_ignored_marks
from napari_emmil.study.study import Study
from napari_emmil.text import listing

CohortMarks = Mapping[str, Marks]
"""By slide id."""


def cohort_marks(
    cohort: Cohort, settings: Settings, study: Study, foreign: Collection[str], report: Reporter
) -> CohortMarks:
    """As they stand now, so that a mark made during the work changes none of it.

    Those about a `foreign` class are left out.
    """
    if not (settings.corrections and has_map(settings)):
        return {entry.slide_id: Marks() for entry in cohort.entries}
    name_ignored_marks(study, cohort.entries, report)
    reviewed = study.reviews.overview()
    marks = {
        entry.slide_id: study.marks(entry.slide_id).merged(cohort.merge, entry.label, entry.stated_label)
        if entry.slide_id in reviewed
        else Marks()
        for entry in cohort.entries
    }
    own = {key: each.without_classes(foreign) for key, each in marks.items()}
    if own != marks:
        report(Notice(f"Marks of another target's classes ({listing(foreign)}) are not used for this one."))
    return own


def begin(
    cohort: Cohort,
    settings: Settings,
    study: Study,
    device: str,
    report: Reporter,
    scheduler: str | None,
    like: str | None = None,
) -> tuple[Device, EncoderRef | None]:
    """Refuse what cannot work, and say what was chosen. `like` is as for `pin_encoder`."""
    cohort.require_valid()
    for problem in cohort.problems:
        report(Notice(str(problem)))
    if background := stated_target(cohort, settings).background:
        report(Notice(f"'{background}' is the background class: all of its tissue is kept."))
    first = cohort.entries[0].path
    source = source_of(first)
    for entry in cohort.entries:
        if entry.file_mpp is None:
            source.resolve(entry, study)  # remembers the table's scale
    on_workers = scheduler is not None and settings.preset != "paper"  # this computer then needs no GPU
    hardware = choose_device("cpu" if on_workers else device)
    report(Notice(f"Device{' of this computer' * on_workers}: {hardware.description}."))
    if not has_pixels(cohort):
        recipe = recipe_of(cohort, settings)
        int8 = all(source_of(entry.path).allows_int8(entry.path) for entry in cohort.entries)
        return hardware, EncoderRef(recipe.encoder, recipe.checksum, source.encoder_folder(first), int8=int8)
    if settings.preset == "paper":
        return hardware, None
    geometry = PatchGeometry(settings.patch_size, settings.mpp)
    encoder = pin_encoder(settings.encoder, geometry, hardware, report, like)
    return hardware, as_computed(encoder, hardware, device, scheduler)


def request_digest(cohort: Cohort, marks: CohortMarks, settings: Settings, encoder: EncoderRef | None) -> str:
    slides = [
        (
            e.name,
            e.slide_id,
            e.features_id,
            e.label,
            e.patient,
            e.mpp,
            e.plane,
            e.outcome,
            marks[e.slide_id].digest,
        )
        for e in cohort.entries
    ]
    covariates = [cohort.column(name) for name in settings.covariates]
    options = settings.model_dump(exclude={"encoder"})  # a folder may move
    return digest(slides, covariates, options, encoder and encoder.checksum, asked_precision())
