"""What a table and the user's choices amount to so far, for a form that updates as they choose."""

from dataclasses import dataclass, field
from pathlib import Path

from napari_emmil.cohort.cohort import Problem, in_row_order
from napari_emmil.cohort.labelling import LabelledSlide, label_slides, read_label_table
from napari_emmil.cohort.options import TableOptions
from napari_emmil.cohort.probe import SLIDE_FILES, Folders, Source, as_folders
from napari_emmil.cohort.tables.labels import Label, distinct_labels
from napari_emmil.cohort.tables.sheets import list_sheets
from napari_emmil.cohort.tables.table import ROLES, Role
from napari_emmil.errors import EmmilError
from napari_emmil.slides.files import distinct_names


@dataclass
class Preview:
    """Filled in from the top, as far as the choices allow. `problems` says what stopped it."""

    sheets: list[str] = field(default_factory=list)
    sheet: str | None = None
    columns: list[str] = field(default_factory=list)
    roles: dict[Role, str] = field(default_factory=dict)
    """The column in use for each role that has a clear one."""
    labels: list[Label] = field(default_factory=list)
    slides: list[LabelledSlide] = field(default_factory=list)
    unused: list[LabelledSlide] = field(default_factory=list)
    full_names: dict[Path, str] = field(default_factory=dict)
    """For each file, a name that fits no other."""
    problems: tuple[Problem, ...] = ()


def preview_table(
    labels: Path, slides: Folders | None, options: TableOptions, source: Source = SLIDE_FILES
) -> Preview:
    """Lists the folder, if one is chosen yet, but opens no slide."""
    preview = Preview()
    try:
        preview.sheets = list_sheets(labels)
        table = read_label_table(labels, options)
        preview.sheet, preview.columns = table.sheet, list(table.headings)
        preview.roles = {role: found[0] for role in ROLES if len(found := table.candidates(role)) == 1}
        preview.labels = list(distinct_labels(table).values())
        if slides:
            files = source.list_files(folders := as_folders(slides))
            labelled = label_slides(table, folders, files)
            preview.full_names = dict(zip(files, distinct_names(files), strict=True))
            preview.slides, preview.unused = labelled.slides, labelled.unused
            preview.problems = in_row_order(labelled.problems)
    except EmmilError as error:
        preview.problems = (Problem("error", None, str(error)),)
    return preview
