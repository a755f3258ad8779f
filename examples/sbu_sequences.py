"""EM on bags of video frames, after Sec. 5.2 of Hou et al. (2015), on the SBU Kinect interaction data.

    python sbu_sequences.py sbu-skeletons.zip --out sbu

The archive holds `pair/class/take/skeleton_pos.txt`: on each line a frame number, then x, y and z of
15 joints of each of two people (Yun et al. 2012). As in the noisy version of the data, five frames of
another action are added at each end of every sequence. EM should drop those.

The paper trained a CNN on depth images, and this is a linear model on skeletons: the figures are not the
paper's.
"""

import argparse
import io
import re
import sys
import zipfile
import zlib
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from scipy.special import expit
from sklearn.svm import LinearSVC

from napari_emmil.cohort.splits import patient_folds, require_enough_patients
from napari_emmil.errors import EmmilError
from napari_emmil.export.drawing.plots import figure_bytes, new_figure
from napari_emmil.mil.bags import Bag
from napari_emmil.mil.ensemble import Ensemble
from napari_emmil.mil.fusion.baselines import smi, vote
from napari_emmil.mil.fusion.regression_fit import LabelledBags, final_regression, validate
from napari_emmil.mil.heads import HeadLearner, apply_heads
from napari_emmil.mil.projection import fit_projection, project
from napari_emmil.mil.thresholds import Selection
from napari_emmil.store.files import write_bytes

ADDED = 5
JOINTS = 15
FOLDS, INNER_FOLDS = 5, 3
ROUNDS = 3
EPOCHS = 40  # enough for an M step to converge, so that EM gains nothing from training for longer
PERCENTILE = 30  # P1 and P2: about the share of frames that are added
SIGMAS = {"EM": 1.0, "EM, no smoothing": 0.0}
RULES = ("Vote", "SMI", "LR")
STUMPS, STUMP_STEP, STUMP_WIDTH = 400, 0.2, 64
_NAME = re.compile(r"(?:.*/)?s(\d+)s(\d+)/(\d+)/[^/]+/skeleton_pos\.txt")


@dataclass(frozen=True)
class Clip:
    name: str
    pair: str
    """The same for s01s02 and s02s01, in which two actors only swap roles."""
    action: int
    frames: np.ndarray


def read_clips(archive: Path) -> list[Clip]:
    clips, name = [], ""
    try:
        with zipfile.ZipFile(archive) as zipped:
            for name in sorted(zipped.namelist()):
                if match := _NAME.fullmatch(name):
                    table = np.loadtxt(io.BytesIO(zipped.read(name)), delimiter=",", ndmin=2)
                    joints = np.asarray_chkfinite(table[:, 1:]).reshape(len(table), 2, JOINTS, 3)
                    pair = "+".join(sorted(match.group(1, 2)))
                    clips.append(Clip(name, pair, int(match[3]), describe(joints)))
    except (OSError, ValueError, zipfile.BadZipFile, zlib.error) as error:
        raise EmmilError(f"{archive / name} cannot be read ({error}). Give the zip of skeletons.") from None
    if not clips:
        raise EmmilError(f"{archive} holds no pair/class/take/skeleton_pos.txt. Give the zip of skeletons.")
    return clips


def describe(joints: np.ndarray) -> np.ndarray:
    """Each frame's distances between joints, and how fast they change, whoever stands on which side."""
    i, j = np.triu_indices(JOINTS, 1)
    first, second = joints[:, 0], joints[:, 1]
    one, other = (
        np.linalg.norm(np.hstack([a[:, i] - a[:, j], a[:, i] - b[:, j], a - b]), axis=2)
        for a, b in ((first, second), (second, first))
    )
    pose = np.hstack([np.minimum(one, other), np.maximum(one, other)])
    return np.hstack([pose, np.gradient(pose, axis=0)]).astype(np.float32)


def with_added_frames(clip: Clip, clips: list[Clip], rng: np.random.Generator) -> np.ndarray:
    """Motion was measured before this, so the joins do not give the added frames away."""
    others = [c.frames for c in clips if c.pair == clip.pair and c.action != clip.action]
    if not (others := [frames for frames in others if len(frames) >= ADDED]):
        raise EmmilError(f"The actors of {clip.name} have no other action to add. Give the whole archive.")
    ends = []
    for choice in rng.integers(len(others), size=2):
        start = rng.integers(len(others[choice]) - ADDED + 1)
        ends.append(others[choice][start : start + ADDED])
    return np.vstack([ends[0], clip.frames, ends[1]])


def run_fold(train: list[Bag], test: list[Bag], frames: dict, classes: int, seed: int):
    """For each variant: the test bags' labels by each rule, and what EM kept of the training bags."""
    rows = np.vstack([frames[bag.key] for bag in train])
    projection = fit_projection(rows, rows[:0])
    features = {key: project(projection, each)[None] for key, each in frames.items()}
    labels, pairs = np.array([bag.label for bag in train]), [bag.patient for bag in train]
    require_enough_patients(labels.tolist(), pairs, INNER_FOLDS)
    examples = LabelledBags(labels, pairs, patient_folds(labels.tolist(), pairs, INNER_FOLDS, seed))
    ensemble = Ensemble(train, examples.folds, lambda: HeadLearner(features, classes, EPOCHS), None)

    stages = {"No EM": ensemble.first}
    for name, sigma in SIGMAS.items():
        *_, stages[name] = ensemble.stages(Selection(PERCENTILE, PERCENTILE, sigma), ROUNDS, stages["No EM"])
    for name, stage in stages.items():
        histograms = np.stack([each[0].mean(axis=0) for each in ensemble.held_out(stage)])
        regression = final_regression(histograms, validate(histograms, examples))
        answers = []
        for bag in test:
            scores = np.mean([apply_heads(s["heads"], features[bag.key])[0] for s in stage.states], axis=0)
            by_rule = vote(scores), smi(scores), regression.logits(scores.mean(axis=0))
            answers.append(np.argmax(by_rule, axis=1))
        yield name, answers, [kept for member in stage.rounds for kept in member.kept]


def milboost(train: list[np.ndarray], labels: np.ndarray, test: list[np.ndarray]) -> np.ndarray:
    """Noisy-OR MILBoost (Viola et al. 2005) on decision stumps, each action against the rest."""
    rows, sizes = np.vstack(train)[:, :STUMP_WIDTH], [len(each) for each in train]
    cuts = np.quantile(rows, np.linspace(0.1, 0.9, 9), axis=0)

    def stumps(frames: np.ndarray) -> np.ndarray:
        above = (frames[:, None, :STUMP_WIDTH] > cuts).reshape(len(frames), -1)
        return np.column_stack([above, np.ones(len(frames))]).astype(np.float32) * 2 - 1

    said, starts = stumps(rows), np.cumsum([0, *sizes[:-1]])
    wanted, actions = np.eye(labels.max() + 1)[labels], np.arange(labels.max() + 1)
    weights = np.zeros((said.shape[1], len(actions)))
    weights[-1] = -np.log(np.mean(sizes) * len(actions))
    scores = said @ weights
    for _ in range(STUMPS):
        any_frame = -np.expm1(-np.add.reduceat(np.logaddexp(0, scores), starts))
        pull = np.repeat((wanted - any_frame) / any_frame, sizes, axis=0) * expit(scores)
        gains = said.T @ pull.astype(np.float32)
        best = np.abs(gains).argmax(axis=0)
        steps = STUMP_STEP * np.sign(gains[best, actions])
        weights[best, actions] += steps
        scores += said[:, best] * steps
    return np.array([np.logaddexp(0, stumps(each) @ weights).sum(axis=0).argmax() for each in test])


def run_baselines(train: list[Bag], test: list[Bag], frames: dict):
    """The test bags' labels by the baselines of the paper's Table 5, with the added frames and without."""
    labels = np.array([bag.label for bag in train])
    for suffix, part in (("", slice(None)), (", clean", slice(ADDED, -ADDED))):
        rows = np.vstack([frames[bag.key][part] for bag in train])
        projection = fit_projection(rows, rows[:0])
        known, new = ([project(projection, frames[bag.key][part]) for bag in bags] for bags in (train, test))
        yield f"MILBoost{suffix}", milboost(known, labels, new)
        machine = LinearSVC(C=0.1).fit([each.mean(axis=0) for each in known], labels)
        yield f"Linear SVM{suffix}", machine.predict([each.mean(axis=0) for each in new])


def cross_validate(clips: list[Clip], seed: int) -> tuple[dict, dict]:
    """By variant: each test sequence's (Vote, SMI, LR) hits, and the kept frames of training sequences.

    A baseline has one hit for each sequence, and no kept frames.
    """
    rng = np.random.default_rng(seed)
    frames = {clip.name: with_added_frames(clip, clips, rng) for clip in clips}
    actions = sorted({clip.action for clip in clips})
    bags = [
        Bag(clip.name, np.arange(len(frames[clip.name]))[:, None], actions.index(clip.action), clip.pair)
        for clip in clips
    ]
    labels, pairs = [bag.label for bag in bags], [bag.patient for bag in bags]
    if any(len({bag.patient for bag in bags if bag.label == label}) < FOLDS for label in set(labels)):
        raise EmmilError(f"Each action needs {FOLDS} pairs of actors or more. Give the whole archive.")
    folds = patient_folds(labels, pairs, FOLDS, seed)
    hits, kept = {}, {}
    for fold in range(FOLDS):
        train, test = ([bags[i] for i in np.flatnonzero(side)] for side in (folds != fold, folds == fold))
        for name, answers, masks in run_fold(train, test, frames, len(actions), seed):
            hits.setdefault(name, []).extend(a == bag.label for a, bag in zip(answers, test, strict=True))
            kept.setdefault(name, []).extend(masks)
        for name, answers in run_baselines(train, test, frames):
            hits.setdefault(name, []).extend(answers == [bag.label for bag in test])
    return hits, kept


def dropped_by_place(masks: list[np.ndarray], places: int = 20) -> np.ndarray:
    """The share dropped of each added frame, and between them of each twentieth of the real ones."""
    rows = []
    for keep in masks:
        real = keep[ADDED:-ADDED]
        middle = real[((np.arange(places) + 0.5) * len(real) / places).astype(int)]
        rows.append(np.concatenate([keep[:ADDED], middle, keep[-ADDED:]]))
    return 1 - np.mean(rows, axis=0)


def plot(path: Path, kept: dict) -> None:
    figure = new_figure(6, 3.2)
    axes = figure.subplots()
    for name in SIGMAS:
        shares = dropped_by_place(kept[name])
        axes.plot(100 * shares, marker=".", label=name)
    end = len(shares) - 0.5
    for start in (-0.5, end - ADDED):
        axes.axvspan(start, start + ADDED, color="0.9")
    middles = [ADDED / 2 - 0.5, end / 2, end - ADDED / 2]
    axes.set_xticks(middles, ["added", "real frames, first to last", "added"])
    axes.set(xlim=(-0.5, end), ylim=(0, 100), ylabel="Dropped, %", title="Where the dropped frames lie")
    axes.legend(loc="upper center", frameon=False)
    write_bytes(path, figure_bytes(figure, "png"))


def table(hits: dict, kept: dict) -> str:
    lines = [
        f"| Training | {' | '.join(RULES)} | Added frames dropped | Real frames dropped |",
        "|---" * 6 + "|",
    ]
    for name, masks in kept.items():
        added = np.concatenate([np.r_[keep[:ADDED], keep[-ADDED:]] for keep in masks])
        real = np.concatenate([keep[ADDED:-ADDED] for keep in masks])
        figures = [*np.mean(hits[name], axis=0), 1 - added.mean(), 1 - real.mean()]
        lines.append(f"| {name} | {' | '.join(f'{figure:.1%}' for figure in figures)} |")
    lines += ["", "| Baseline | Accuracy |", "|---|---|"]
    lines += [f"| {name} | {np.mean(own):.1%} |" for name, own in hits.items() if name not in kept]
    return "\n".join(lines)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("archive", type=Path, help="the zip of SBU skeletons")
    parser.add_argument("--out", type=Path, default=Path("sbu"), help="folder for the plot (default: sbu)")
    parser.add_argument("--seed", type=int, default=0, help="of the added frames and the folds")
    arguments = parser.parse_args()
    try:
        clips = read_clips(arguments.archive)
        hits, kept = cross_validate(clips, abs(arguments.seed))
        plot(arguments.out / "dropped-frames.png", kept)
    except EmmilError as error:
        sys.exit(str(error))
    print(f"Accuracy on {len(clips)} sequences, in {FOLDS} folds by pair of actors.\n")
    print(table(hits, kept))
    print("\nThese figures are not the paper's, which come from a CNN on depth images.")
    print(f"The plot is {arguments.out / 'dropped-frames.png'}.")


if __name__ == "__main__":
    main()
