import shutil
from pathlib import Path

import pytest

from napari_emmil.errors import SlideError
from napari_emmil.slides.files import distinct_names, expand_slides, find_slides, slide_id
from napari_emmil.slides.slide import open_slide
from tests.slide_files import texture, write_slide
from tests.slides.vendor_files import difference, whole, write_dicom

PIXELS = texture(128, 128)


def test_odd_names_are_found_and_read_and_nothing_is_written_beside_them(tmp_path):
    names = ["a.b.c.svs", "B.SVS", "Gewebe ä é/切片 [1].tiff", "sub/folder.svs/c.tif"]
    paths = [write_slide(tmp_path / name, PIXELS) for name in names]
    for clutter in ("._a.b.c.svs", "notes.txt", "README"):
        (tmp_path / clutter).write_text("not a slide")
    (tmp_path / "sub" / "loop").symlink_to(tmp_path)
    before = set(tmp_path.rglob("*"))
    assert find_slides(tmp_path) == sorted(paths)
    assert all(difference(whole(open_slide(path)), PIXELS) == 0 for path in paths)
    assert set(tmp_path.rglob("*")) == before


def test_one_dicom_series_is_one_slide(tmp_path):
    alone = write_dicom(tmp_path / "alone", PIXELS, "a")
    first, second = (write_dicom(tmp_path / "mixed", PIXELS, name) for name in "bc")
    assert find_slides(tmp_path) == [tmp_path / "alone", first[0], second[0]]
    assert expand_slides([*alone, tmp_path / "alone"]) == alone[:1]
    assert len({slide_id(path) for path in [*alone, tmp_path / "alone"]}) == 1
    assert len({slide_id(path) for path in [*first, *second]}) == 2


def test_dicom_files_need_no_suffix(tmp_path):
    for path in write_dicom(tmp_path / "case", PIXELS):
        path.rename(path.with_suffix(""))
    assert find_slides(tmp_path) == [tmp_path / "case"]
    assert open_slide(tmp_path / "case").width == 128


@pytest.mark.parametrize(("index", "part"), [("a.mrxs", "a/Data0000.dat"), ("a.vms", "a_0.jpg")])
def test_slide_of_several_files_is_listed_once_and_identified_by_them_all(tmp_path, index, part):
    (tmp_path / "a").mkdir()
    (tmp_path / index).write_text("ImageFile=a_0.jpg\r\n")
    ids = set()
    for content in ("one", "two"):
        (tmp_path / part).write_text(content)
        ids.add(slide_id(tmp_path / index))
    assert len(ids) == 2
    assert find_slides(tmp_path) == [tmp_path / index]


def test_missing_files_stay_in_a_batch(tmp_path):
    path, missing = write_slide(tmp_path / "a.svs", PIXELS), tmp_path / "gone.dcm"
    assert expand_slides([missing, tmp_path, path]) == [missing, path]
    with pytest.raises(SlideError, match=r"gone\.dcm"):
        slide_id(missing)


def test_replaced_file_has_a_new_id_and_new_pixels_and_a_copy_has_not(tmp_path):
    path = write_slide(tmp_path / "a.svs", PIXELS)
    old_id, old_slide = slide_id(path), open_slide(path)
    whole(old_slide)
    assert slide_id(shutil.copy(path, tmp_path / "b.tif")) == old_id
    write_slide(path, PIXELS[::-1])
    assert slide_id(path) != old_id
    assert difference(whole(open_slide(path)), PIXELS[::-1]) == 0


def test_large_file_is_identified_by_its_middle_too(tmp_path):
    with (tmp_path / "a.svs").open("wb", buffering=0) as file:
        file.truncate(100 << 20)
        before = slide_id(tmp_path / "a.svs")
        file.seek(37 << 20)
        file.write(b"\x01" * (1 << 20))
    assert slide_id(tmp_path / "a.svs") != before


def test_names_are_as_short_as_tells_them_apart():
    paths = ["/d/x/a.svs", "/d/y/a.svs", "/e/y/a.svs", "/d/a.tif", "/d/x/../z/A.svs", "/d/a.tif"]
    expected = ["x/a.svs", "d/y/a.svs", "e/y/a.svs", "a.tif", "z/A.svs", "a.tif"]
    assert distinct_names([Path(path) for path in paths]) == expected
