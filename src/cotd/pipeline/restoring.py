"""From the encoder's signals, on the scale of the links, to parts that add up in standard units."""

import torch
from torch import Tensor
from torch.nn.functional import pad

from cotd.model.link import Bounds, ChannelLinks
from cotd.pipeline.chunks import find_row_records


def find_bounds(links: ChannelLinks, rows: Tensor, lengths: Tensor) -> Bounds:
    index, extremes = find_row_records(lengths, rows.shape[0])[:, None].expand_as(rows), []
    for fill, reduction in ((torch.inf, "amin"), (-torch.inf, "amax")):
        initial = rows.new_full((lengths.shape[0], rows.shape[1]), fill)
        filled = rows.masked_fill(rows.isnan(), fill)
        extremes.append(initial.scatter_reduce_(0, index, filled, reduction))
    return Bounds.from_extremes(links, *extremes)


def restore_parts(
    links: ChannelLinks, bounds: Bounds, lengths: Tensor, signals: dict[str, Tensor]
) -> dict[str, Tensor]:
    """Each part is the change that it makes to the sum of the slower ones, within the `bounds`.

    Args:
        links: Those of the network.
        bounds: Those of the records.
        lengths: Shape (record,).
        signals: As in `EncodedChunks`, with the records' (row, channel) rows end to end.

    Returns:
        `curve` (level plus trend) and `event`; and `shift` and `periodic`, if the model has them.
    """
    baseline = signals["baseline"]
    owners = find_row_records(lengths, baseline.shape[0])
    lower, upper = (each.index_select(0, owners) for each in vars(bounds).values())

    def restore_values(signal: Tensor) -> Tensor:
        return links.restore_values(signal).clamp(lower, upper)

    curve, parts = baseline, {"curve": restore_values(baseline)}
    if "shift_change" in signals:
        totals = pad(signals["shift_change"].cumsum(0), (0, 0, 1, 0))
        initial = totals.index_select(0, lengths.cumsum(0) - lengths).index_select(0, owners)
        curve = baseline - (totals[1:] - initial)
        shifted, parts["curve"] = parts["curve"], restore_values(curve)
        parts["shift"] = shifted - parts["curve"]
    if "periodic" in signals:
        parts["periodic"] = parts["curve"] - restore_values(curve - signals["periodic"])
    return parts | {"event": restore_values(baseline + signals["transient"]) - parts["curve"]}
