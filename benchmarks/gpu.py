"""Speed on an NVIDIA GPU beside a plain PyTorch loop, on the same patches. Prints a table of docs/speed.md.

    python benchmarks/gpu.py WORK [--parts cohort ...]

Each side runs in a new process with cold caches. Imports are outside the clock; starting CUDA and loading the
network are inside. The encoder is a whole ResNet-18 with seeded random weights, as fast as trained ones.
"""

import json
from pathlib import Path
from statistics import median

from reference import print_table, run_json
from workbench import big_slide, full_size_run, start

HERE = Path(__file__).absolute().parent
REPEATS = 3
HEADER = ["Locations", "Plain loop", "Ours", "Ratio", "Reading alone"]


def encoder() -> Path:
    folder = Path("resnet18").absolute()
    if not folder.exists():
        import timm
        import torch
        from safetensors.torch import save_file

        torch.manual_seed(0)
        network = timm.create_model("resnet18", num_classes=0, zero_init_last=False)
        folder.mkdir()
        (folder / "config.json").write_text(json.dumps({"architecture": "resnet18"}))
        save_file(network.state_dict(), folder / "model.safetensors")
    return folder


def slides(name: str, count: int, width: int, height: int, **options: object) -> Path:
    """A folder of slides, each wider than the last, since equal ones would count as one."""
    for number in range(count):
        big_slide(f"{name}/{number}", width + 3840 * number, height, **options)
    return Path(name).absolute()


def compare(folder: Path, *commands: str) -> None:
    """The plain loop computes only the embeddings, so one timing of it stands beside every command."""
    run = full_size_run("random-resnet18", encoder=encoder(), mpp="0.5,2")

    def rate(side: str) -> dict:
        return run_json(HERE / "gpu_rate.py", side, run, folder)

    plain, reading, rows = rate("plain"), rate("reading")["per_s"], []
    for command in commands:
        timings = [rate(command) for _ in range(REPEATS)]
        assert all(each["locations"] == plain["locations"] for each in timings), (timings, plain)
        ours = median(each["per_s"] for each in timings)
        figures = [f"{plain['per_s']:.0f}", f"{ours:.0f}", f"{ours / plain['per_s']:.1f}×", f"{reading:.0f}"]
        rows.append([f"`{command}`, {folder.name}", plain["locations"], *figures])
    print_table([f"Locations/s, {timings[0]['device']}", *HEADER], rows)


def one_slide() -> None:
    compare(slides("one-40X-JPEG", 1, 140_000, 80_000), "predict")


def cohort() -> None:
    compare(slides("40X-JPEG", 8, 50_000, 50_000), "predict", "embed")


def jpeg2000() -> None:
    compare(slides("40X-JPEG-2000", 4, 50_000, 40_000, codec="jpeg2000"), "embed")


def low_power() -> None:
    compare(slides("20X-JPEG", 8, 20_000, 25_000, mpp=0.5), "embed")


def m_step() -> None:
    (slide,) = slides("one-40X-JPEG", 1, 140_000, 80_000).iterdir()
    found = run_json(HERE / "m_step.py", slide, "--patches", 6400, "--device", "cuda")
    rates = [f"{found[f'{side}_patches_per_s']:.0f}" for side in ("plain", "emmil")]
    print_table(["Patches/s", *HEADER[1:4]], [["`paper` M step", *rates, f"{found['ratio']:.1f}×"]])


PARTS = {part.__name__: part for part in (one_slide, cohort, jpeg2000, low_power, m_step)}

if __name__ == "__main__":
    for part in start(__doc__, list(PARTS)).parts:
        PARTS[part]()
