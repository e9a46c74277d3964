"""Figure 3, confusion matrices and latent maps."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from sklearn.manifold import TSNE
from sklearn.metrics import ConfusionMatrixDisplay, confusion_matrix

from cotd._utils.outputs import write_output
from cotd._utils.ragged import Floats, Indices
from cotd.data.records import Records
from cotd.data.style import CATEGORIES, COLOURS

MAP_COLUMNS = 4


def _save_figure(figure: Figure, path: Path) -> None:
    write_output(path, lambda file: figure.savefig(file, dpi=100, format="png"))


def draw_reconstructions(windows: Records, outputs: Mapping[str, Floats], path: Path) -> None:
    figure = Figure((13, 13), layout="constrained")
    panels = figure.subplots(len(windows.channels), len(windows), sharex=True)
    values = windows.to_array()
    for (channel, window), panel in np.ndenumerate(panels):
        panel.plot(values[window, channel], color=COLOURS["value"], linewidth=1, label="original")
        for colour, (name, output) in zip(CATEGORIES, outputs.items(), strict=False):
            panel.plot(output[window, channel], color=colour, linewidth=1.3, label=name)
        panel.tick_params(labelsize=7)
        panel.set_title("" if channel else f"{windows.labels[window]} ({windows.ids[window]})")
        panel.set_ylabel("" if window else windows.channels[channel], fontsize=8)
    figure.supxlabel("step; each channel is scaled to [0, 1]")
    figure.legend(*panels[0, 0].get_legend_handles_labels(), loc="outside upper center", ncols=3)
    _save_figure(figure, path)


def draw_confusions(
    truth: Indices, predictions: Mapping[str, Indices], classes: Sequence[str], path: Path
) -> None:
    figure = Figure((6.5 * len(predictions), 6), layout="constrained")
    for index, (name, predicted) in enumerate(predictions.items(), 1):
        panel = figure.add_subplot(1, len(predictions), index, title=name)
        table = confusion_matrix(truth, predicted, labels=range(len(classes)))
        display = ConfusionMatrixDisplay(table, display_labels=classes)
        display.plot(ax=panel, cmap="Blues", colorbar=False, xticks_rotation="vertical")
    _save_figure(figure, path)


def compute_latent_map(features: Floats, seed: int) -> Floats:
    """Two dimensions by t-SNE, on standardised features."""
    standard = (features - features.mean(0)) / (features.std(0) + 1e-6)
    # The jitter separates identical windows, such as those without an event.
    standard = standard + 1e-3 * np.random.default_rng(seed).normal(size=standard.shape)
    perplexity = min(30, len(features) / 4)
    return TSNE(perplexity=perplexity, max_iter=500, random_state=seed).fit_transform(standard)


def draw_maps(maps: dict[str, Floats], truth: Indices, classes: Sequence[str], path: Path) -> None:
    rows = -(-len(maps) // MAP_COLUMNS)
    figure = Figure((3.4 * MAP_COLUMNS, 3.4 * rows), layout="constrained")
    for index, (name, points) in enumerate(maps.items(), 1):
        panel = figure.add_subplot(rows, MAP_COLUMNS, index, title=name, xticks=[], yticks=[])
        for code, (label, colour) in enumerate(zip(classes, CATEGORIES, strict=False)):
            panel.plot(*points[truth == code].T, ".", markersize=3, color=colour, label=label)
    handles, labels = panel.get_legend_handles_labels()
    figure.legend(handles, labels, loc="outside lower center", ncols=6, markerscale=3)
    _save_figure(figure, path)
