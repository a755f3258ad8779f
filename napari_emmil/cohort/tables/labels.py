"""From the labels as a table words them to classes."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from napari_emmil.cohort.cohort import Fault, Problem
from napari_emmil.cohort.numbers import SPREADSHEET_ERRORS, equal_numbers, is_missing
from napari_emmil.cohort.options import TableOptions
from napari_emmil.cohort.tables.table import Table
from napari_emmil.text import folded, listing, spellings, text_key

_NEGATION = re.compile(r"\b(no|not|non|without|negative for|free of)\b[^.,;]*$")
_MAY_BE_A_CLASS = "na"  # no abnormality, nasal or necrotic area, as well as R's missing value


@dataclass(frozen=True)
class Label:
    """One of the table's distinct labels. `becomes` is its class: None if left out, empty if it has none."""

    text: str
    rows: int
    becomes: str | None
    rules: tuple[str, ...] = ()
    """The texts of `contains` that decide it. If they give different classes, it has none."""

    @property
    def is_stated(self) -> bool:
        """False for a missing value that the user has not made a class."""
        return bool(self.becomes) or not is_missing(self.text)

    @property
    def is_oversight(self) -> bool:
        """A mark says that there is no label, but an empty cell or a broken formula says nothing."""
        return self.becomes == "" and text_key(self.text) in {"", *SPREADSHEET_ERRORS}


def distinct_labels(table: Table) -> dict[str, Label]:
    """By `text_key`, in alphabetical order. Labels that were typed for single slides are among them."""
    column, options = table.require("label"), table.options
    cells = [row.cells[column] for row in table.rows]
    typed = spellings(options.relabel.values()) | spellings(cells)
    names = typed | spellings([*options.merge.values(), *options.contains.values()])
    merged = {text_key(label): text_key(name) for label, name in options.merge.items()}
    left_out = set(map(text_key, options.leave_out))
    counts = Counter(map(text_key, cells))
    labels = {}
    for key, text in sorted(typed.items()):
        is_absent = is_missing(key) and key != _MAY_BE_A_CLASS
        is_corrected = not counts[key]  # and so typed as it is meant
        rules = () if key in merged or is_absent or is_corrected else _rules_for(text, options.contains)
        ruled = {text_key(options.contains[rule]) for rule in rules}
        name = (
            merged[key] if key in merged else "" if is_absent or len(ruled) > 1 else min(ruled, default=key)
        )
        is_left_out = key in left_out or (name in left_out and len(ruled) < 2)
        labels[key] = Label(text, counts[key], None if is_left_out else name and names[name], rules)
    return labels


def _rules_for(label: str, rules: Iterable[str]) -> tuple[str, ...]:
    """Longer texts go first and use up their words, so "no tumour" is not "tumour" too."""
    rest, found = folded(label), []
    for rule in sorted(rules, key=lambda rule: (-len(folded(rule)), rule)):
        if (text := folded(rule)) and text in rest:
            rest = rest.replace(text, "\0")
            found.append(rule)
    return tuple(found)


def merges(labels: Iterable[Label], options: TableOptions) -> dict[str, str]:
    """The class that each label became, whether by name or by a rule."""
    return {each.text: each.becomes for each in labels if each.rules and each.becomes} | options.merge


def unknown_labels(table: Table) -> list[str]:
    """Labels that the user wants merged or left out, but that no row has: typing slips, most likely."""
    options, known = table.options, set(distinct_labels(table))
    classes = {"", *known, *map(text_key, [*options.merge.values(), *options.contains.values()])}
    return [
        *(label for label in options.merge if text_key(label) not in known),
        *(text for text in options.contains if not any(folded(text) in label for label in known)),
        *(label for label in options.leave_out if text_key(label) not in classes),
    ]


def unlabelled(labels: Mapping[int, Label]) -> Iterator[Problem]:
    marked = {}
    for row, label in labels.items():
        if label.is_oversight:
            cause = f"the spreadsheet error {label.text}" if label.text else "empty"
            remedy = 'Fill it in, or leave out the rows with no label (--leave-out "").'
            yield Problem("error", row, f"The label is {cause}. {remedy}", Fault("rows have no label"))
        elif label.becomes is not None:
            marked[row] = label.text
    if marked:
        marks = listing(sorted(set(marked.values())), repr)
        count = f"{len(marked):,} rows have no label (rows" if len(marked) > 1 else "1 row has no label (row"
        rows = listing(marked, most=20)
        message = f"{count} {rows}), and will not be used: {marks} marks a missing value."
        if word := next(filter(str.isalpha, marked.values()), None):
            message += f' If {word} is a class, assign it to one (--merge "{word}={word}").'
        yield Problem("warning", None, message)


def doubtful_labels(used: Sequence[tuple[int, Label]], options: TableOptions) -> Iterator[Problem]:
    taken: dict[str, set[str]] = defaultdict(set)
    for row, label in used:
        if label.becomes:
            for rule in label.rules:
                taken[rule].add(label.text)
                if _NEGATION.search(folded(label.text).partition(folded(rule))[0]):
                    message = (
                        f"'{label.text}' may deny '{rule}', yet that rule makes it '{label.becomes}'. "
                        "Give it a class yourself (--merge)."
                    )
                    yield Problem("warning", row, message, Fault("labels may deny their rule", label.text))
        elif len(label.rules) > 1:
            rules = listing(label.rules, lambda rule: f"'{rule}' ({options.contains[rule]})")
            message = f"'{label.text}' fits rules for different classes: {rules}. Give it a class (--merge)."
            yield Problem("error", row, message, Fault("labels fit conflicting rules", label.text))
        else:
            yield Problem("error", row, f"'{label.text}' is given an empty class. Name one, or leave it out.")
    for rule, texts in sorted(taken.items()):
        named = listing(sorted(texts), repr, most=20)
        yield Problem("note", None, f"Labels that contain '{rule}' are '{options.contains[rule]}': {named}.")
    if options.has_values:
        return
    classes = Counter(label.becomes for _, label in used if label.becomes)
    # A dash is "negative" beside a plus, and otherwise more likely a cell that was left open.
    unsure = {_MAY_BE_A_CLASS, *([] if any("+" in name for name in classes) else ["-"])}
    unsure -= set(map(text_key, options.merge.values()))
    for name, count in classes.items():
        if text_key(name) in unsure:
            message = (
                f"Is '{name}' a class? It is taken for one, with {count:,} slide{'s' * (count > 1)}. If it "
                f"means that the label is missing, leave it out (--leave-out {name})."
            )
            yield Problem("warning", None, message)
    for names in equal_numbers(classes):
        message = (
            f"The labels {listing(names, repr)} differ only in how a number is spelt. Merge them, or give "
            "one a name of its own (--merge)."
        )
        yield Problem("error", None, message)
