import io
import sys

from napari_emmil.cli.main import main
from tests.slide_files import texture, write_slide


def test_redirected_output_survives_letters_that_its_code_page_lacks(tmp_path, monkeypatch):
    for seed in range(2):
        write_slide(tmp_path / f"s{seed}.tiff", texture(64, 64, seed))
    (table := tmp_path / "t.csv").write_text("slide,label\ns0,bénin\ns1,≥2\n", "utf-8")
    monkeypatch.setattr(sys, "stdout", io.TextIOWrapper(log := io.BytesIO(), "cp1252", write_through=True))
    main(["check", str(table), "--slides", str(tmp_path)])
    assert "bénin 1, \\u22652 1" in log.getvalue().decode("cp1252")
