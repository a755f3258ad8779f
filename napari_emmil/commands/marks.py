"""A study's marks and verdicts, to and from files that other programs read."""

import json
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from getpass import getuser
from pathlib import Path

import shapely

from napari_emmil.arrays import PathLike, as_paths
from napari_emmil.cohort.labelling import read_label_table
from napari_emmil.cohort.names import SlideNames
from napari_emmil.cohort.tables.labels import distinct_labels
from napari_emmil.errors import EmmilError, SlideError, StoreError
from napari_emmil.export.tables import Row, read_rows, write_table
from napari_emmil.features.sources.choose import find_files, slide_path, source_of
from napari_emmil.progress import Notice, Reporter, silent
from napari_emmil.review.annotations import (
    EXPORT_MEMBER,
    SUFFIXES,
    Meaning,
    NoAnnotationsError,
    annotation_class,
    is_exported,
    read_annotations,
    usual_meaning,
)
from napari_emmil.slides.files import distinct_names, expand_slides
from napari_emmil.slides.geometry import Box
from napari_emmil.slides.ref import SlideRef
from napari_emmil.store.files import write_bytes
from napari_emmil.study.reviews import Kind, Note, SavedNote, SlideReview
from napari_emmil.study.study import Study
from napari_emmil.text import listing, text_key, tidy
from napari_emmil.training.preparation.check import Slides

VERDICTS_TABLE = "verdicts.csv"
_VERDICT_COLUMNS = ("slide", "reviewer", "verdict", "comment", "time", "blinded", "slide_id")
_SKIP = "skip"


@dataclass(frozen=True)
class Marked:
    """One slide's file of marks."""

    slide: str
    path: Path
    marks: int


def import_marks(
    study: Study | PathLike,
    paths: PathLike | Sequence[PathLike],
    *,
    classes: Mapping[str, str] | None = None,
    slides: Slides = None,
    reviewer: str | None = None,
    report: Reporter = silent,
) -> list[Marked]:
    """Add annotation files, each named after its slide, to the study: all of them or, on any fault, none.

    An annotation's class is a class name, `not <class>`, `artefact` or `analyse here`. `classes` says which
    of those any other is, or names a new class for it, or says `skip`. `slides` adds folders to the study's.
    """
    study = Study.open(study)
    known = _known_classes(study)
    mapped = {text_key(name): tidy(text) for name, text in (classes or {}).items()}
    files = _slide_files(study, slides)
    names, faults, unknown = SlideNames(list(files)), [], set()
    found: list[tuple[Marked, list[Note]]] = []
    for path, name in _annotation_files(as_paths(paths)):
        try:
            source = source_of(file := files[_slide_named(name, names, path)])
            annotations = read_annotations(path, source.bounds(slide := source.ref(file)))
        except NoAnnotationsError:
            report(Notice(f"{path} outlines nothing."))
        except (SlideError, StoreError) as error:
            faults.append(str(error))
        else:
            used = {
                name for name, _ in annotations.regions if text_key(mapped.get(text_key(name), "")) != _SKIP
            }
            meanings = {name: each for name in used if (each := _meaning(name, known, mapped))}
            unknown |= used - set(meanings)
            notes = _unless_standing(
                annotations.notes(slide.slide_id, meanings), study.marks(slide.slide_id).marks
            )
            found.append((Marked(slide.name, path, len(notes)), notes))
    if unknown:
        faults.append(
            f"The annotation classes {listing(sorted(unknown), repr)} mean nothing here. Say what each is "
            f"with --class NAME=MEANING: one of {listing(known, repr)}, 'not' before one of those, "
            f"'artefact', 'analyse here', a new class, or '{_SKIP}'."
        )
    if faults:
        raise StoreError("No marks were imported:" + "".join(f"\n  {fault}" for fault in faults))
    for _, notes in found:
        if notes:
            study.reviews.add(notes, reviewer or getuser())
    return [marked for marked, _ in found]


def export_marks(
    study: Study | PathLike, out: PathLike, *, slides: Slides = None, report: Reporter = silent
) -> list[Marked]:
    """Write `<slide name>.geojson` for each slide with marks, and verdicts.csv with verdicts and comments."""
    study, out = Study.open(study), Path(out).absolute()
    reviews = study.reviews.overview()
    refs = _slides_among(reviews, study, slides)
    if elsewhere := reviews.keys() - refs:
        report(Notice(f"{len(elsewhere)} reviewed slides lie elsewhere, and go by their ids. Add --slides."))
    names = {each: refs[each].name if each in refs else each for each in reviews}
    ids = sorted(names, key=names.__getitem__)
    targets = {each: out / f"{names[each]}.geojson" for each in ids if reviews[each].marks}
    if stale := _earlier_export(out, targets.values()) - set(targets.values()):
        told = listing(sorted(stale), lambda path: path.name)
        report(Notice(f"These files of an earlier export no longer match any marks: {told}."))
    for slide_id, path in targets.items():
        _write_marks(path, study.reviews.entries(slide_id), refs.get(slide_id))
    rows = [row for each in ids for row in _verdict_rows(reviews[each], each, names[each])]
    write_table(out / VERDICTS_TABLE, rows, _VERDICT_COLUMNS)
    return [Marked(names[each], path, reviews[each].marks) for each, path in targets.items()]


def _known_classes(study: Study) -> list[str]:
    """The table's classes and wordings, and the classes of earlier marks."""
    setup = study.setup
    labels = distinct_labels(read_label_table(setup.labels, setup.table)).values() if setup.labels else ()
    used = {each.text: each.becomes for each in labels if each.becomes}
    return list(dict.fromkeys([*sorted(used.values()), *used, *study.reviews.class_names()]))


def _slide_files(study: Study, others: Slides) -> dict[Path, Path]:
    """Slides or embedded slides, by the paths that they go by. One that was renamed has its table's too."""
    given = [*study.setup.slides, *as_paths(others)]
    found = expand_slides(each for path in given for each in (find_files(path) if path.is_dir() else [path]))
    pictured = {name for path in found for name in (path.name, path.stem) if source_of(path).has_pixels}
    files = {slide_path(p): p for p in found if source_of(p).has_pixels or p.stem not in pictured}
    names, by_path = study.index.names(), defaultdict(list)
    for slide_id, path in study.index.paths().items():
        if slide_path(path).stem != Path(names[slide_id]).stem:
            by_path[path.resolve()].append(names[slide_id])
    for path in found if by_path else ():
        files |= {path.parent / name: path for name in by_path[path.resolve()]}
    return files


def _slide_named(name: str, names: SlideNames, file: Path) -> Path:
    matches = names.find(name) or names.find(Path(name).name)
    if len(matches) != 1:
        raise StoreError(f"{file}: {names.explain(name, matches).partition(' Correct the name,')[0]}")
    return matches[0]


def _slides_among(ids: Collection[str], study: Study, others: Slides) -> dict[str, SlideRef]:
    """By id. Reading a slide for its id is slow, so the likeliest files go first."""
    files, refs = _slide_files(study, others), dict[str, SlideRef]()
    is_other = {path.name: slide_id not in ids for slide_id, path in study.index.paths().items()}
    named = zip(distinct_names(list(files)), files.values(), strict=True)
    for name, path in sorted(named, key=lambda each: is_other.get(each[1].name, 0.5)):
        with suppress(SlideError):
            if len(refs) < len(ids) and (slide := source_of(path).ref(path, name)).slide_id in ids:
                refs.setdefault(slide.slide_id, slide)
    return refs


def _earlier_export(out: Path, targets: Iterable[Path]) -> set[Path]:
    """Its files. Nothing else may be replaced."""
    earlier = set(filter(is_exported, out.rglob("*.geojson")))
    foreign = [path.name for path in targets if path.exists() and path not in earlier]
    if any(tuple(row) != _VERDICT_COLUMNS for row in read_rows(out / VERDICTS_TABLE)):
        foreign.append(VERDICTS_TABLE)
    if foreign:
        raise StoreError(f"Exporting would replace {listing(foreign)} in {out}. Choose a new folder.")
    return earlier


def _write_marks(path: Path, notes: Iterable[SavedNote], slide: SlideRef | None) -> None:
    bounds = source_of(slide.path).bounds(slide) if slide else None
    features = [_feature(saved, bounds) for saved in notes if saved.note.shape is not None]
    write_bytes(
        path, json.dumps({EXPORT_MEMBER: 1, "type": "FeatureCollection", "features": features}).encode()
    )


def _annotation_files(paths: Sequence[Path]) -> list[tuple[Path, str]]:
    """Each with the name of its slide."""
    found = {}
    for given in paths:
        if not given.is_dir():
            found[given] = f"{given.absolute().parent.name}/{given.stem}"
        for path in sorted(given.rglob("[!.]*")):
            if path.suffix.lower() in SUFFIXES and path.is_file():
                found[path] = path.relative_to(given).with_suffix("").as_posix()
    if not found:
        raise EmmilError(f"{listing(paths)} holds no annotation file ({', '.join(SUFFIXES)}).")
    return list(found.items())


def _meaning(name: str, known: Sequence[str], mapped: Mapping[str, str]) -> Meaning | None:
    text = mapped.get(text_key(name), "")
    if meaning := usual_meaning(text or name, known):
        return meaning
    if text_key(text).startswith("not "):
        return Kind.NOT_DISCRIMINATIVE, text[4:]
    return (Kind.CLASS, text) if text else None


def _unless_standing(notes: Sequence[Note], standing: Sequence[Note]) -> list[Note]:
    def key(note: Note) -> tuple[str, bytes]:
        return text_key(annotation_class(note)), shapely.to_wkb(shapely.normalize(note.shape))

    return [] if set(map(key, notes)) <= set(map(key, standing)) else list(notes)


def _feature(saved: SavedNote, bounds: Box | None) -> dict[str, object]:
    """As QuPath writes an annotation: counted from the corner of the scanned area."""
    origin = (bounds.x, bounds.y) if bounds else (0, 0)
    shape = shapely.transform(saved.note.shape, lambda xy: xy - origin)
    properties = {
        "objectType": "annotation",
        "classification": {"name": annotation_class(saved.note)},
        "metadata": {"reviewer": saved.reviewer, "time": saved.time.isoformat()},
    }
    return {"type": "Feature", "geometry": shapely.geometry.mapping(shape), "properties": properties}


def _verdict_rows(review: SlideReview, slide_id: str, name: str) -> list[Row]:
    """One for each reviewer who gave a verdict or a comment."""
    rows = []
    for reviewer in dict.fromkeys([*review.verdicts, *(each.reviewer for each in review.comments)]):
        comments = [each for each in review.comments if each.reviewer == reviewer]
        verdict = review.verdicts.get(reviewer)
        latest, said = verdict or comments[-1], "\n".join(each.note.text for each in comments)
        cells = (
            name,
            reviewer,
            verdict and verdict.note.text,
            said,
            latest.time.isoformat(),
            latest.blinded,
            slide_id,
        )
        rows.append(Row(zip(_VERDICT_COLUMNS, cells, strict=True)))
    return rows
