from napari_emmil.settings import Settings
from tests.viewer.gui import require_gui

UNI = "hf-hub:MahmoodLab/UNI"


def test_the_form_follows_a_foundation_model_and_keeps_what_the_user_chose():
    require_gui()
    from napari_emmil.viewer.tabs.train.settings_form import SettingsForm

    def geometry():
        settings = form.settings()
        return settings.patch_size, settings.mpp, settings.model_fields_set & {"patch_size", "mpp"}

    form = SettingsForm()
    form["encoder"].value = UNI
    assert geometry() == (224, (0.5,), set())
    assert form["patch_size"].native.placeholderText() == "224, as for UNI"
    assert not form["two_scales"].value
    form["preset"].value = "paper"
    assert geometry() == (400, (0.5, 2.0), set())

    form.show(Settings(encoder=UNI, patch_size=400, mpp=(0.5, 2.0)))
    assert geometry() == (400, (0.5, 2.0), {"patch_size", "mpp"})
    form.show(Settings(encoder=UNI))
    assert geometry() == (224, (0.5,), set())
    form["two_scales"].value = True
    assert geometry() == (224, (0.5, 2.0), {"mpp"})
