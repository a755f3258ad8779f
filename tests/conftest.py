import os
import tempfile
from pathlib import Path

import pytest
from hypothesis import settings

from napari_emmil.errors import EmmilError
from napari_emmil.study.study import Study
from tests.cohorts import PAPER, PRETRAINED, Local, Tiny
from tests.outcomes import Outcomes
from tests.strips import Strips

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")


def pytest_configure(config):
    """napari reads this when it is imported, and must never write to the user's own settings."""
    folder = tempfile.TemporaryDirectory()
    config.add_cleanup(folder.cleanup)
    os.environ["NAPARI_CONFIG"] = str(Path(folder.name, "settings.yaml"))


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """One process takes all the GUI tests, since windows on one display steal each other's focus."""
    for item in items:
        item.add_marker(
            pytest.mark.xdist_group(
                "gui" if "viewer" in item.path.relative_to(item.config.rootpath).parts else item.path.stem
            )
        )


@pytest.fixture(autouse=True, scope="session")
def private_folders(tmp_path_factory):
    """No test reads or writes the user's own cache or reviews."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("EMMIL_CACHE", str(tmp_path_factory.mktemp("cache")))
        patch.setenv("EMMIL_DATA", str(tmp_path_factory.mktemp("data")))
        yield


@pytest.fixture
def fresh_folders(tmp_path, monkeypatch):
    """An empty cache and no reviews, for a test that depends on either."""
    monkeypatch.setenv("EMMIL_CACHE", str(tmp_path / "emmil-cache"))
    monkeypatch.setenv("EMMIL_DATA", str(tmp_path / "emmil-data"))


@pytest.fixture(params=["cuda", "mps"])
def gpu(request):
    """A real one."""
    from napari_emmil.nets.device import choose_device

    try:
        return choose_device(request.param)
    except EmmilError:
        pytest.skip(f"no {request.param} device")


@pytest.fixture(scope="session")
def shared():
    """Real slides and tiles, which belong to others and are not in the repository."""
    folder = os.environ.get("EMMIL_SHARED")
    if not folder or not Path(folder).is_dir():
        pytest.skip("set EMMIL_SHARED to the folder of real slides and tiles")
    return Path(folder)


@pytest.fixture(scope="session")
def tiny(tmp_path_factory, private_folders):
    return Tiny.draw(tmp_path_factory.mktemp("tiny"))


@pytest.fixture(scope="session")
def pretrained_run(tiny, tmp_path_factory):
    return tiny.train(tmp_path_factory.mktemp("pretrained") / "run", **PRETRAINED)


@pytest.fixture(scope="session")
def paper_run(tiny, tmp_path_factory):
    return tiny.train(tmp_path_factory.mktemp("paper") / "run", **PAPER)


@pytest.fixture(params=["pretrained", "paper"])
def any_run(request):
    return request.getfixturevalue(f"{request.param}_run")


@pytest.fixture(scope="session")
def local(tmp_path_factory, private_folders):
    return Local.make(tmp_path_factory.mktemp("local"))


@pytest.fixture(scope="session")
def strips(tiny, tmp_path_factory):
    return Strips.make(tmp_path_factory.mktemp("strips"), tiny.encoder)


@pytest.fixture
def study(tmp_path):
    """An empty one, for marks."""
    return Study.create(tmp_path / "study")


@pytest.fixture(scope="session")
def outcomes(tmp_path_factory):
    return Outcomes.draw(tmp_path_factory.mktemp("outcomes"))
