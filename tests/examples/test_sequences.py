import re
import runpy
import sys
import zipfile
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

SCRIPT = Path(__file__).parents[2] / "examples" / "sbu_sequences.py"


@pytest.fixture
def example(tmp_path, monkeypatch, capsys):
    def run(archive):
        """By row of the printed table: Vote, SMI, LR, and the added and real frames dropped."""
        monkeypatch.setattr(sys, "argv", ["sbu_sequences.py", str(archive), "--out", str(tmp_path)])
        runpy.run_path(str(SCRIPT), run_name="__main__")
        printed = capsys.readouterr().out
        assert "not the paper's" in printed
        with Image.open(tmp_path / "dropped-frames.png") as plot:
            assert plot.width > plot.height
        rows = [line for line in printed.splitlines() if "%" in line]
        return {row.split("|")[1].strip(): list(map(float, re.findall(r"([\d.]+)%", row))) for row in rows}

    return run


def write_made_up_archive(path, pairs):
    """Each action is one random pose, with noise."""
    rng = np.random.default_rng(0)
    poses = rng.random((3, 90))
    with zipfile.ZipFile(path, "w") as archive:
        for pair in pairs:
            for action, pose in enumerate(poses, start=1):
                frames = pose + rng.normal(0, 0.02, (20, 90))
                lines = [",".join(map(str, [number, *frame])) for number, frame in enumerate(frames)]
                archive.writestr(f"{pair}/{action:02}/001/skeleton_pos.txt", "\n".join(lines))
    return path


def test_on_a_made_up_archive(example, tmp_path):
    table = example(write_made_up_archive(tmp_path / "a.zip", [f"s01s0{other}" for other in range(2, 7)]))
    assert table["No EM"][3:] == [0, 0]
    vote, _, regression, added, real = table["EM"]
    assert vote == regression == 100
    assert added > 5 * real
    assert table["MILBoost, clean"] == table["Linear SVM, clean"] == [100]


def test_two_actors_who_swap_roles_are_one_pair(example, tmp_path):
    archive = write_made_up_archive(tmp_path / "a.zip", ["s01s02", "s02s01", "s01s03", "s03s01", "s01s04"])
    with pytest.raises(SystemExit, match="needs 5 pairs"):
        example(archive)


def test_a_file_that_is_no_archive(example):
    with pytest.raises(SystemExit, match="Give the zip of skeletons"):
        example(SCRIPT)


@pytest.mark.slow
def test_on_the_real_skeletons(example, shared):
    table = example(shared / "tiles" / "sbu-skeletons.zip")
    for name in ("EM", "EM, no smoothing"):
        vote, _, regression, added, real = table[name]
        assert min(vote, regression) > 60  # the commonest action is 17%
        assert added > 2 * real
