"""Speed beside the peers and the first release, side by side. Prints the main tables of docs/speed.md.

    xvfb-run -a -s "-screen 0 1920x1080x24" python benchmarks/speed.py WORK \\
        --wsinfer PYTHON --tiatoolbox PYTHON --napari-wsi PYTHON --release FOLDER [--parts resnet ...]

Each PYTHON is that of an environment with the peer, and FOLDER holds the source of release 0.1. Run nothing
else meanwhile. On a newer CPU, ONEDNN_MAX_CPU_ISA=AVX2 and ATEN_CPU_CAPABILITY=avx2 cap it.
"""

from functools import partial
from pathlib import Path
from statistics import median

from reference import print_table, run, run_json, tools
from workbench import big_slide, full_size_run, start

HERE = Path(__file__).absolute().parent
REPEATS = 3
MM2_OF_A_PATCH = 0.2**2  # at 20X


def slide() -> Path:
    """40X JPEG, with several hundred patches."""
    return big_slide("40X-JPEG", 30720, 23040)


def predicted(model: Path, path: Path) -> dict:
    return run_json(HERE / "predict_rate.py", model, path)


def against_peers(network: str, **options: object) -> None:
    """Ours is timed before and after them, because a shared machine's speed drifts."""
    model = full_size_run(network, mpp=0.5, **options)
    ours, peers = [predicted(model, slide())], []
    for peer in ("wsinfer", "tiatoolbox"):
        found = run_json(tools() / "peer_speed.py", peer, network, slide(), python=getattr(ARGUMENTS, peer))
        peers.append(found["patches_per_s"])
    ours.append(predicted(model, slide()))
    rate = median(each["patches_per_s"] for each in ours)
    row = [network, ours[0]["patches"], *peers, f"{rate:.1f}", f"{rate / max(peers):.2f}×"]
    print_table(["Patches/s, one scale", "Patches", "WSInfer", "TIAToolbox", "Ours", "Ratio"], [row])


def release() -> None:
    """Each with its own default run. The slide for 10X has about 300 mm² of tissue."""
    source = {"PYTHONPATH": ARGUMENTS.release}
    old, new, quick = full_size_run("0.1", source), full_size_run("default"), full_size_run("10X", mpp="1,4")
    found = {
        "Release 0.1": run_json(
            Path(ARGUMENTS.release, "benchmarks/predict_rate.py"), old, slide(), **source
        ),
        "Default": predicted(new, slide()),
        "10X and 2.5X": predicted(quick, big_slide("300-mm2", 122_880, 82_000)),
    }
    areas = [each["patches"] * MM2_OF_A_PATCH * n for each, n in zip(found.values(), (1, 1, 4), strict=True)]
    rates = [area / each["seconds"] for area, each in zip(areas, found.values(), strict=True)]
    rows = [
        [name, f"{area:.0f}", f"{area / rate:.1f}", f"{300 / rate:.0f}", f"{rate / rates[0]:.2f}×"]
        for name, area, rate in zip(found, areas, rates, strict=True)
    ]
    print_table(["Both scales", "mm²", "Seconds", "Seconds for 300 mm²", "Ratio"], rows)


def m_step() -> None:
    found = run_json(HERE / "m_step.py", slide())
    row = [
        found["device"],
        found["plain_patches_per_s"],
        found["emmil_patches_per_s"],
        f"{found['ratio']:.1f}×",
    ]
    print_table(["M step, patches/s", "Plain PyTorch", "Ours", "Ratio"], [row])


def viewer() -> None:
    timed, big = partial(run_json, tools() / "viewer_speed.py"), big_slide("5-gigapixels")
    readers = {
        "napari-wsi": partial(timed, "napari-wsi", big, python=ARGUMENTS.napari_wsi),
        "Release 0.1": partial(timed, "napari-emmil", big, PYTHONPATH=ARGUMENTS.release),
        "Ours": partial(timed, "napari-emmil", big),
        "Floor": partial(timed, "floor", big),
    }
    rounds = [{name: reader() for name, reader in readers.items()} for _ in range(REPEATS)]
    rows = []
    for key in rounds[0]["Ours"]:
        times = {name: median(each[name][key] for each in rounds) for name in readers}
        rows.append([key, *times.values(), f"{times['napari-wsi'] / times['Ours']:.2f}×"])
    print_table(["Viewer, ms", *readers, "Faster than napari-wsi"], rows)


def slider() -> None:
    print(run(HERE / "slider.py"), end="\n\n")


PARTS = {
    "resnet": partial(against_peers, "resnet18", encoder="resnet18"),
    "cnn": partial(against_peers, "paper", preset="paper"),
} | {part.__name__: part for part in (release, m_step, viewer, slider)}

if __name__ == "__main__":
    ARGUMENTS = start(__doc__, list(PARTS), peers=["wsinfer", "tiatoolbox", "napari-wsi", "release"])
    for part in ARGUMENTS.parts:
        PARTS[part]()
