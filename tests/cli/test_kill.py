"""Real processes, killed without warning."""

import os
import signal
import subprocess
import sys

import numpy as np
import pytest

import napari_emmil
from napari_emmil.cli.main import main
from tests.cohorts import PAPER, PRETRAINED, contents

# Counts Python calls inside the package, so that the moments cover the work and not the imports before it.
DIE_AT_CALL = """
import os, signal, sys
from napari_emmil.cli.main import main
import napari_emmil.training.train, napari_emmil.nets.encoders.load

signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job starts with it ignored
moment, how, calls = int(sys.argv[1]), int(sys.argv[2]), 0

def count(frame, event, argument):
    global calls
    if "napari_emmil" in frame.f_code.co_filename:
        calls += 1
        if calls == moment:
            os.kill(os.getpid(), how)

sys.settrace(count)
status = main(sys.argv[3:])
print(calls)
sys.exit(status)
"""

pytestmark = pytest.mark.skipif(not hasattr(signal, "SIGKILL"), reason="needs POSIX signals")


def interrupted(arguments, moment, how):
    command = [sys.executable, "-c", DIE_AT_CALL, str(moment), str(int(how)), *arguments]
    return subprocess.run(command, capture_output=True, text=True, timeout=600, env=os.environ, check=False)


@pytest.mark.parametrize(
    ("options", "kills"),
    [
        pytest.param(PRETRAINED, 1, id="pretrained"),
        pytest.param(PAPER, 10, id="paper-10", marks=pytest.mark.slow),
        pytest.param(PRETRAINED, 10, id="pretrained-10", marks=pytest.mark.slow),
    ],
)
def test_a_killed_training_resumes_to_the_same_result(tiny, tmp_path, monkeypatch, options, kills):
    monkeypatch.setenv("EMMIL_PRECISION", "float32")
    monkeypatch.setenv("EMMIL_CACHE", str(tmp_path / "cache"))
    unbroken = interrupted(tiny.arguments(tmp_path / "unbroken", **options), 0, 0)
    calls, before = int(unbroken.stdout.split()[-1]), contents(tmp_path / "unbroken")
    expected = napari_emmil.Run(tmp_path / "unbroken")
    for turn, share in enumerate(np.random.default_rng(kills).uniform(0.01, 0.98, kills)):
        monkeypatch.setenv("EMMIL_CACHE", str(tmp_path / f"cache-{turn}"))
        arguments = tiny.arguments(tmp_path / f"run-{turn}", **options)
        assert interrupted(arguments, int(share * calls), signal.SIGKILL).returncode == -signal.SIGKILL
        assert main(arguments) == 0
        resumed = napari_emmil.Run(tmp_path / f"run-{turn}")
        for name, array in expected.weights().items():
            np.testing.assert_allclose(resumed.weights()[name], array, atol=1e-5)
        np.testing.assert_allclose(
            resumed.model.regression.coefficients, expected.model.regression.coefficients, atol=1e-5
        )
    assert contents(tmp_path / "unbroken") == before


def test_ctrl_c_gives_a_message_and_the_command_can_be_repeated(
    tiny, pretrained_run, tmp_path, fresh_folders
):
    arguments = tiny.arguments(tmp_path / "run", **PRETRAINED)
    stopped = interrupted(arguments, 4000, signal.SIGINT)
    assert (stopped.returncode, "Traceback" in stopped.stderr) == (130, False)
    assert "Repeat the command" in stopped.stderr
    assert main(arguments) == 0
    assert napari_emmil.Run(tmp_path / "run").model == pretrained_run.model
