import json
import subprocess
import sys

import pytest

import napari_emmil
from napari_emmil.cli.main import main
from napari_emmil.cli.parser import build_parser
from tests.cohorts import PRETRAINED, rows_of


def run(capsys, *arguments):
    status = main([str(argument) for argument in arguments])
    return status, *capsys.readouterr()


def test_the_command_line_gives_what_the_api_gives(tiny, pretrained_run, tmp_path, capsys, fresh_folders):
    status, _, log = run(capsys, *tiny.arguments(tmp_path / "run", **PRETRAINED))
    assert status == 0
    assert "Device: CPU" in log
    assert "Round 1: loss" in log
    assert run(capsys, "predict", tmp_path / "run", tiny.unseen[0], "--out", tmp_path / "out")[0] == 0
    (row,) = rows_of(tmp_path / "out" / "slides.csv")
    assert napari_emmil.Run(tmp_path / "run").model == pretrained_run.model
    assert (
        float(row["p_mixed"]) == napari_emmil.analyse(pretrained_run, tiny.unseen[0]).answer.probabilities[0]
    )


def test_predicting_again_needs_no_pytorch(tiny, pretrained_run, tmp_path, capsys):
    arguments = ["predict", pretrained_run.folder, tiny.unseen[0], "--out", tmp_path]
    assert run(capsys, *arguments)[0] == 0
    command = [sys.executable, "-X", "importtime", "-m", "napari_emmil", *arguments]
    imported = subprocess.run(command, capture_output=True, text=True, check=True).stderr.split()
    assert "numpy" in imported
    assert not {"torch", "sklearn"} & set(imported)


def test_info_and_check_print_json(tiny, capsys):
    facts = json.loads(run(capsys, "info", tiny.unseen[0], "--json")[1])
    assert [facts[key] for key in ("width", "height", "mpp", "levels")] == [896, 640, 1.0, 2]
    arguments = [
        "--slides",
        tiny.slides,
        "--json",
        "--merge",
        "round-cell=pure",
        "--merge",
        "spindle-cell=pure",
    ]
    found = json.loads(run(capsys, "check", tiny.labels, *arguments)[1])
    assert found["slides"][1] == {
        "slide": "synthetic-02.tiff",
        "label": "pure",
        "patient": "synthetic-02",
        "mpp": 1,
    }


def test_check_lists_every_problem_and_fails(tiny, tmp_path, capsys):
    (tmp_path / "labels.csv").write_text(tiny.labels.read_text() + "absent-1,a,mixed\nabsent-2,b,mixed\n")
    status, out, _ = run(capsys, "check", tmp_path / "labels.csv", "--slides", tiny.slides)
    assert status == 1
    assert "Row 20" in out
    assert "Row 21" in out


def test_a_batch_with_a_failed_slide_writes_the_rest_and_fails(tiny, pretrained_run, tmp_path, capsys):
    arguments = [pretrained_run.folder, "[bold]absent.svs", tiny.unseen[1], "--out", tmp_path]
    status, _, log = run(capsys, "predict", *arguments)
    assert status == 1
    assert "[bold]absent.svs" in log.splitlines()[-1]
    assert [row["prediction"] for row in rows_of(tmp_path / "slides.csv")] == ["", "round-cell"]


@pytest.mark.parametrize(
    ("arguments", "named"),
    [
        (["info", "absent.svs"], "absent.svs"),
        (["train", "absent.csv", "--slides", ".", "--out", "run"], "absent.csv"),
        (["train", "a.csv", "--slides", ".", "--out", "run", "--sigma", "wide"], "sigma"),
        (["predict", "no-run", "a.svs", "--out", "out"], "no-run"),
        (["share", "no-run"], "no-run"),
        (["forget", "nobody"], "nobody"),
    ],
)
def test_a_mistake_gets_one_message_and_leaves_nothing(arguments, named, capsys, tmp_path, monkeypatch):
    monkeypatch.setenv("EMMIL_DATA", str(tmp_path / "data"))
    monkeypatch.chdir(tmp_path)
    status, out, log = run(capsys, *arguments)
    assert (status, out, len(log.splitlines())) == (1, "", 1)
    assert named in log
    assert not list(tmp_path.iterdir())


def test_the_cache_can_be_inspected_and_cleared(tiny, pretrained_run, capsys, fresh_folders):
    napari_emmil.analyse(pretrained_run, tiny.unseen[0])
    assert "for 1 slides" in run(capsys, "cache")[1]
    assert "for 0 slides" in run(capsys, "cache", "clear")[1]


def test_every_command_has_help():
    (commands,) = build_parser()._subparsers._group_actions
    for name, parser in commands.choices.items():
        assert parser.format_help().startswith(f"usage: emmil {name}")


def test_help_imports_nothing_heavy():
    command = [sys.executable, "-X", "importtime", "-m", "napari_emmil", "--help"]
    log = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    imported = {line.split("|")[-1].strip() for line in log.splitlines()}
    assert "argparse" in imported
    assert not imported & {"numpy", "torch", "napari", "qtpy", "dask", "pandas", "sklearn", "scipy"}


def test_the_real_slides_each_get_the_right_result(
    shared, tiny, pretrained_run, tmp_path, capsys, fresh_folders
):
    assert run(capsys, "predict", pretrained_run.folder, shared / "slides", "--out", tmp_path)[0] == 1
    rows = {row["slide"]: row for row in rows_of(tmp_path / "slides.csv")}
    answered = {name for name, row in rows.items() if row["prediction"]}
    assert answered == {"cmu-1-dicom", "cmu-1-small-region.svs", "os-1-detail.ome.tif"}
    assert all(rows[name]["unfamiliar"] == "true" for name in answered)  # the model knows synthetic tissue
    assert "fluorescence" in rows["fluorescence-dapi.ndpi"]["note"]
    for name in ("breast-96dpi.tiff", "tcga-jpeg2000-no-mpp.svs"):
        assert "--slide-mpp" in rows[name]["note"]
        slide = shared / "slides" / name
        assert (
            run(capsys, "predict", pretrained_run.folder, slide, "--out", tmp_path, "--slide-mpp", 0.25)[0]
            == 0
        )
