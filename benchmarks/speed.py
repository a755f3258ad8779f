"""Speed beside the peers, side by side in one run. Prints the main tables of docs/speed.md.

    xvfb-run -a -s "-screen 0 1920x1080x24" python benchmarks/speed.py WORK \\
        --wsinfer PYTHON --tiatoolbox PYTHON --napari-wsi PYTHON [--parts predict ...]

Each PYTHON is that of an environment with the peer. Run nothing else meanwhile.
"""

from pathlib import Path
from statistics import median

from reference import print_table, run, run_json, tools
from workbench import big_slide, full_size_run, seconds, start

HERE = Path(__file__).absolute().parent
SLIDES = {
    "40X JPEG": {"width": 30720, "height": 23040},
    "40X JPEG 2000": {"width": 30720, "height": 23040, "codec": "jpeg2000"},
    "20X JPEG": {"width": 19200, "height": 11520, "mpp": 0.5},
}
NETWORKS = {"Table 1 CNN": ("paper", "paper"), "ResNet-18": ("pretrained", "resnet18")}
REPEATS = 3


def slide(kind: str) -> Path:
    return big_slide(kind.replace(" ", "-"), **SLIDES[kind])


def trained(network: str, scales: int) -> Path:
    preset = NETWORKS[network][0]
    return full_size_run(f"{preset}-{scales}", preset=preset, mpp=("0.5", "0.5,2")[scales - 1])


def one_rate(network: str, path: Path, scales: int = 1, **environment: str) -> float:
    return run_json(HERE / "predict_rate.py", trained(network, scales), path, **environment)["patches_per_s"]


def our_rate(network: str, kind: str = "40X JPEG") -> float:
    return median(one_rate(network, slide(kind)) for _ in range(REPEATS))


def predict() -> None:
    rows = []
    for kind in SLIDES:
        for network, (_, theirs) in NETWORKS.items():
            peers = [
                run_json(
                    tools() / "peer_speed.py",
                    peer,
                    theirs,
                    slide(kind),
                    python=getattr(ARGUMENTS, peer),
                )["patches_per_s"]
                for peer in ("wsinfer", "tiatoolbox")
            ]
            ours = our_rate(network, kind)
            rows.append([network, kind, *peers, f"{ours:.0f}", f"{ours / max(peers):.1f}×"])
    print_table(["Patches/s, one scale", "Slide", "WSInfer", "TIAToolbox", "Ours", "Ratio"], rows)


def scales() -> None:
    """In pairs, because a shared machine's speed drifts over minutes."""
    rows, path = [], slide("40X JPEG")
    for network in NETWORKS:
        ratio = median(one_rate(network, path) / one_rate(network, path, 2) for _ in range(REPEATS))
        rows.append([network, f"{ratio:.2f}×"])
    print_table(["Network", "Time of two scales over one"], rows)


def limit() -> None:
    """How near `predict` comes to what the CPU does on its best direct convolution, in the same precision."""
    import timm
    import torch
    from plain_rate import plain_cnn
    from torch.utils.flop_counter import FlopCounterMode

    from napari_emmil.nets.device import choose_device

    def gigaflop(network: torch.nn.Module, images: torch.Tensor) -> float:
        with FlopCounterMode(display=False) as counter:
            network(images)
        return counter.get_total_flops() / 1e9

    dtype = choose_device("cpu").dtype
    layer = torch.nn.Conv2d(256, 256, 3).to(dtype, memory_format=torch.channels_last)
    maps = torch.rand(16, 256, 50, 50).to(dtype, memory_format=torch.channels_last)
    with torch.no_grad():
        peak = gigaflop(layer, maps) / min(seconds(lambda: layer(maps)) for _ in range(30))
    rows = []
    for name, network in zip(NETWORKS, (plain_cnn(), timm.create_model("resnet18")), strict=True):
        cost = gigaflop(network, torch.rand(1, 3, 400, 400))
        alone = run_json(HERE / "stage_rates.py", trained(name, 1), slide("40X JPEG"))
        rates = (peak / cost, alone["network"], one_rate(name, slide("40X JPEG")))
        shares = [f"{rate:.0f} ({rate / rates[0]:.0%})" for rate in rates]
        rows.append([name, f"{cost:.2f}", *shares, f"{alone['reading']:.0f}"])
    header = ["GFLOP a patch", "Most patches/s", "Network alone", "From the file", "Reading alone"]
    print_table([f"Peak {peak:.0f} GFLOP/s in {dtype}", *header], rows)


def older_cpus() -> None:
    rows = []
    for cap in ("AVX512_CORE", "AVX2"):
        caps = {"ONEDNN_MAX_CPU_ISA": cap}
        if cap == "AVX2":  # PyTorch's own kernels too, as on a real such CPU
            caps["ATEN_CPU_CAPABILITY"] = "avx2"
        for network in NETWORKS:
            plain = run_json(HERE / "plain_rate.py", NETWORKS[network][1], **caps)
            ours = one_rate(network, big_slide("small", 15360, 7680), **caps)
            rows.append([cap, network, f"{plain['patches_per_s']:.0f}", f"{ours:.0f}"])
    print_table(["Instruction cap", "Network", "Plain float32, network alone", "Ours, from the file"], rows)


def m_step() -> None:
    found = run_json(HERE / "m_step.py", slide("40X JPEG"))
    row = [
        found["device"],
        found["plain_patches_per_s"],
        found["emmil_patches_per_s"],
        f"{found['ratio']:.1f}×",
    ]
    print_table(["M step, patches/s", "Plain PyTorch", "Ours", "Ratio"], [row])


def viewer() -> None:
    command, big = tools() / "viewer_speed.py", big_slide("5-gigapixels")
    times = {"napari-wsi": [], "napari-emmil": [], "floor": []}
    for _ in range(REPEATS):
        for reader, found in times.items():
            python = {"python": ARGUMENTS.napari_wsi} if reader == "napari-wsi" else {}
            found.append(run_json(command, reader, big, **python))
    rows = []
    for key in times["floor"][0]:
        peer, ours, floor = (median(each[key] for each in found) for found in times.values())
        rows.append([key, peer, ours, floor, f"{peer / ours:.1f}×", f"{ours / floor:.1f}×"])
    print_table(["Viewer, ms", *times, "Faster than napari-wsi", "Over the floor"], rows)


def slider() -> None:
    print(run(HERE / "slider.py"), end="\n\n")


PARTS = {part.__name__: part for part in (predict, scales, limit, older_cpus, m_step, viewer, slider)}

if __name__ == "__main__":
    ARGUMENTS = start(__doc__, list(PARTS), peers=["wsinfer", "tiatoolbox", "napari-wsi"])
    for part in ARGUMENTS.parts:
        PARTS[part]()
