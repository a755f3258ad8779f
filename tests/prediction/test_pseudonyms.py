import re
import shutil

import numpy as np
import pytest
from PIL import Image

import napari_emmil
from napari_emmil.cli.main import main
from napari_emmil.errors import EmmilError
from napari_emmil.slides.files import slide_id
from tests.cohorts import contents, rows_of
from tests.outputs import everything
from tests.slide_files import write_slide

KEY, OTHER_KEY = "a long private phrase", "another private phrase"


def test_no_name_or_id_links_outputs_made_under_different_keys(tiny, pretrained_run, tmp_path):
    slides = [shutil.copy(tiny.unseen[0], tmp_path / "secret-1.tiff"), tmp_path / "secret-2.tiff"]
    slides[1].write_bytes(b"broken")
    table = tmp_path / "table.csv"
    table.write_text("slide,patient\n" + "".join(f"secret-{n},secret-patient\n" for n in (1, 2, 3)))
    options = {"table": table, "export": ["geojson", "html", "ome-tiff"]}
    for out, key in (("a", KEY), ("b", KEY), ("c", OTHER_KEY)):
        napari_emmil.predict(pretrained_run, slides, tmp_path / out, pseudonym_key=key, **options)
    assert rows_of(tmp_path / "a/slides.csv") == rows_of(tmp_path / "b/slides.csv")
    first, other = everything(tmp_path / "a"), everything(tmp_path / "c")
    assert not any(word in first for word in (b"secret", slide_id(slides[0]).encode()))
    codes = [set(re.findall(rb"(?<![\w.])x?[0-9a-f]{16,}(?!\w)", each)) for each in (first, other)]
    model = pretrained_run.model
    assert codes[0] & codes[1] <= {model.id.encode(), model.encoder_checksum.encode()}


def test_pseudonyms_cover_the_note_of_an_embedded_slide(tiny, pretrained_run, tmp_path):
    for folder in ("secret-a", "secret-b"):
        write_slide(tmp_path / "in" / folder / "secret.tiff", np.full((256, 256, 3), 240, np.uint8), 1.0)
    napari_emmil.embed(tmp_path / "in", tmp_path / "embedded", **tiny.options())
    answers = napari_emmil.predict(pretrained_run, tmp_path / "embedded", tmp_path / "out", pseudonym_key=KEY)
    assert all("blank" in each.row["note"] for each in answers)
    assert b"secret" not in everything(tmp_path / "out")


def test_pseudonyms_cover_the_folder_of_a_mirax_slide(pretrained_run, tmp_path):
    Image.new("RGB", (64, 64)).save(tmp_path / "secret.mrxs", "JPEG")
    (said,) = napari_emmil.predict(
        pretrained_run, tmp_path / "secret.mrxs", tmp_path / "out", pseudonym_key=KEY
    )
    assert "MIRAX" in said.row["note"]
    assert b"secret" not in everything(tmp_path / "out")


@pytest.mark.parametrize(
    ("first", "second", "cause"),
    [(None, KEY, "real names"), (KEY, None, "has none"), (KEY, OTHER_KEY, "another key")],
)
def test_a_folder_has_one_key_or_none(tiny, pretrained_run, tmp_path, first, second, cause):
    napari_emmil.predict(pretrained_run, tiny.unseen[0], tmp_path, pseudonym_key=first)
    before = contents(tmp_path)
    with pytest.raises(EmmilError, match=cause):
        napari_emmil.predict(pretrained_run, tiny.unseen[0], tmp_path, pseudonym_key=second)
    assert contents(tmp_path) == before


@pytest.mark.parametrize("key", ["", "k", "short key", "a" * 40])
def test_a_key_that_could_be_guessed_is_refused(tiny, pretrained_run, tmp_path, key):
    with pytest.raises(EmmilError, match="12 characters"):
        napari_emmil.predict(pretrained_run, tiny.unseen[0], tmp_path / "out", pseudonym_key=key)
    assert not (tmp_path / "out").exists()


def test_the_key_can_stay_off_the_command_line(tiny, pretrained_run, tmp_path, monkeypatch):
    command = ["predict", str(pretrained_run.folder), str(tiny.unseen[0]), "--out"]
    (tmp_path / "key.txt").write_bytes(f"\ufeff{KEY}\r\n".encode())
    assert main([*command, str(tmp_path / "a"), "--pseudonym-key", KEY]) == 0
    assert main([*command, str(tmp_path / "b"), "--pseudonym-key-file", str(tmp_path / "key.txt")]) == 0
    monkeypatch.setenv("EMMIL_PSEUDONYM_KEY", KEY)
    assert main([*command, str(tmp_path / "c")]) == 0
    assert contents(tmp_path / "a") == contents(tmp_path / "b") == contents(tmp_path / "c")
