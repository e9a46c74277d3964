"""Describing what one part of one channel did in a record, with direction, size and unit."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from cotd._utils.ragged import Floats
from cotd.data.records import Records
from cotd.viewer.wording import format_amount, format_span

MIN_TREND = 0.1  # in noise deviations; a smaller one is called flat


class Finding(NamedTuple):
    label: str  # a few words, for the cohort's table
    text: str
    span: tuple[int, int] | None = None  # its first and last step, if it has its own
    note: str = ""  # follows the time


class EventRow(NamedTuple):
    channel: int
    start: int
    end: int
    size: float
    kind: str


@dataclass(frozen=True)
class Evidence:
    """The steps of a record on which a prediction was based. Signals are (step, channel)."""

    steps: range
    readings: Floats
    curve: Floats  # baseline plus trend
    periodic: Floats
    event: Floats
    events: list[EventRow]

    def list_events(self, channel: int) -> list[EventRow]:
        return [e for e in self.events if e.channel == channel and e.start in self.steps]


@dataclass(frozen=True)
class Describer:
    records: Records  # for their channels, units and step
    means: Floats  # of each channel, in training
    noise: Floats

    def describe_part(self, evidence: Evidence, source: str, channel: int) -> Finding:
        name = self.records.channels[channel]
        if not (count := int((~np.isnan(evidence.readings[:, channel])).sum())):
            return Finding(f"no {name}", f"there was no reading of {name}")
        if source == "observed":
            text = f"{name} was measured in {count:,} of {len(evidence.steps):,} steps"
            return Finding(f"{name} sampling", text)
        describe = {
            "static": self._describe_baseline,
            "trend": self._describe_trend,
            "event": self._describe_events,
            "residual": self._describe_residual,
        }[source]
        return describe(evidence, channel, name, self.records.units.get(name, ""))

    def _describe_baseline(self, evidence: Evidence, channel: int, name: str, unit: str) -> Finding:
        level = float(evidence.curve[:, channel].mean())
        difference = level - self.means[channel]
        adjective, relation = ("high", "above") if difference > 0 else ("low", "below")
        comparison = f"{format_amount(abs(difference), digits=2)} {relation} the training mean"
        text = f"{name} had a baseline of {format_amount(level, unit)}, {comparison}"
        return Finding(f"{adjective} {name}", text)

    def _describe_trend(self, evidence: Evidence, channel: int, name: str, unit: str) -> Finding:
        periodic, steps = evidence.periodic[:, channel], evidence.steps
        drift = evidence.curve[:, channel] - periodic
        if (rhythm := float(np.ptp(periodic))) > (size := float(np.ptp(drift))):
            text = f"{name} had a rhythm of {format_amount(rhythm, unit, 2)} from trough to peak"
            return Finding(f"{name} rhythm", text)
        if size < MIN_TREND * self.noise[channel]:
            return Finding(f"steady {name}", f"{name} had a flat trend")
        first, last = sorted((int(drift.argmin()), int(drift.argmax())))
        adjective, adverb = ("rising", "up") if drift[last] > drift[first] else ("falling", "down")
        duration = format_span(last - first, self.records)
        text = f"{name} trended {adverb} by {format_amount(size, unit, 2)} over {duration}"
        return Finding(f"{adjective} {name}", text, (steps[first], steps[last]))

    def _describe_events(self, evidence: Evidence, channel: int, name: str, unit: str) -> Finding:
        if not (events := evidence.list_events(channel)):
            return Finding(f"no {name} event", f"{name} had no clear event")
        event = max(events, key=lambda each: abs(each.size))
        noun, verb = ("spike", "rose") if event.size > 0 else ("dip", "fell")
        text = f"{name} {verb} by {format_amount(abs(event.size), unit, 2)}"
        if event.kind == "shift":
            noun, text = "shift", f"{text} and stayed there"
        else:
            text += f" for {format_span(event.end - event.start + 1, self.records)}"
        note = f" (the largest of {len(events):,} events)" if len(events) > 1 else ""
        return Finding(f"{name} {noun}", text, (event.start, event.end), note)

    def _describe_residual(self, evidence: Evidence, channel: int, name: str, unit: str) -> Finding:
        fitted = evidence.curve[:, channel] + evidence.event[:, channel]
        size = float(np.nanmean(np.abs(evidence.readings[:, channel] - fitted)))
        text = f"{name} readings lay {format_amount(size, unit, 2)} from the fit, on average"
        return Finding(f"{name} variability", text)
