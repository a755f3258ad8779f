"""A tiny encoder that its configuration calls a foundation model, through the commands."""

import shutil

import pytest

import napari_emmil
from napari_emmil.cli.main import main
from napari_emmil.features.emmil_files import read_origin
from napari_emmil.progress import Notice
from tests.cohorts import PRETRAINED
from tests.nets.test_encoders import SMALL, edit_config, write_timm

SCALE = {"mpp": (1.0,)}  # the synthetic slides are too coarse for 0.5 µm/px


def copy_as(repository, encoder, folder):
    edit_config(shutil.copytree(encoder, folder), hf_hub_id=repository)
    return str(folder)


def notices(command, *arguments, **options):
    events = []
    outcome = command(*arguments, report=events.append, device="cpu", **options)
    return outcome, " ".join(event.text for event in events if isinstance(event, Notice))


def test_check_judges_the_slides_by_the_models_scale(tiny, tmp_path, capsys):
    encoder = copy_as("MahmoodLab/UNI", tiny.encoder, tmp_path / "model")
    main(["check", str(tiny.labels), "--slides", str(tiny.slides), "--encoder", encoder])
    assert "UNI is made for 224 px patches at 0.5 µm/px, and gets those" in capsys.readouterr().out


def test_a_run_takes_the_models_patch_size_and_keeps_its_normalisation(tiny, tmp_path):
    encoder = copy_as("bioptimus/H-optimus-0", tiny.encoder, tmp_path / "model")
    options = PRETRAINED | {"encoder": encoder, "mpp": (0.7,)}
    run, said = notices(napari_emmil.train, tiny.labels, tiny.slides, tmp_path / "run", **options)
    assert (run.model.settings.patch_size, run.model.settings.mpp) == (224, (0.7,))
    assert "H-optimus is made for 224 px patches at 0.5 µm/px, but gets 224 px patches at 0.7" in said
    assert run.model.preprocessing.mean == (0.707223, 0.578729, 0.703617)

    edit_config(run.encoder_folder, hf_hub_id=None)
    again = napari_emmil.retrain(run, tmp_path / "again", device="cpu")
    assert again.model.preprocessing == run.model.preprocessing


@pytest.mark.parametrize("known_at_first", [False, True])
def test_an_embed_folder_keeps_its_recipe(tiny, tmp_path, known_at_first):
    """The first release knew no models: it gave 400 px patches, at the size and colours in their files."""
    (encoder := tmp_path / "model").mkdir()
    write_timm(encoder, "vit_small_patch16_224", SMALL | {"img_size": 64}, {"depth": 1})
    kaiko = "1aurent/vit_small_patch16_224.kaiko_ai_towards_large_pathology_fms"
    edit_config(encoder, hf_hub_id=kaiko if known_at_first else None)
    options = SCALE | {"encoder": str(encoder)}
    (first,), said = notices(napari_emmil.embed, tiny.unseen[0], tmp_path / "out", **options)
    assert ("resized to 64 px for the encoder, which then sees 6.2 µm/px" in said) != known_at_first
    edit_config(encoder, hf_hub_id=kaiko)
    (second,), _ = notices(napari_emmil.embed, tiny.unseen[1], tmp_path / "out", **options)
    assert read_origin(second.path).recipe == read_origin(first.path).recipe
    assert read_origin(first.path).recipe.patch_size == (224 if known_at_first else 400)
