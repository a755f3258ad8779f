import re
from pathlib import Path

import napari_emmil.cohort
from napari_emmil.viewer.widgets.remedies import in_window_words


def test_every_option_that_a_table_message_names_has_a_control():
    code = "".join(
        path.read_text("utf-8") for path in Path(napari_emmil.cohort.__file__).parent.rglob("*.py")
    )
    options = set(re.findall(r"\(--[a-z][^)]*\)|(?<= )--[a-z][a-z-]*", code)) - {"--json"}
    assert len(options) > 8
    assert [each for each in options if "--" in in_window_words(f"Use {each}.")] == []


def test_the_place_is_named_once_and_the_users_text_stays():
    assert in_window_words("'--mpp' and '--' are odd. Choose --sheet or --label-column (--merge).") == (
        "'--mpp' and '--' are odd. Choose “Excel tab” or “Label column”. "
        "See “Columns and labels” in the Train tab."
    )
