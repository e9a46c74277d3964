// The values and events under the pointer.
import { cohort } from "viewer/data.js";
import { getElement } from "viewer/dom.js";
import { formatAmount, formatChange } from "viewer/format.js";
import { getBinValues } from "viewer/series.js";

const [OFFSET, MARKER_RADIUS] = [14, 6];
const tooltip = getElement("tooltip");

function describeChannel({ window, frame, clock, length, forecast }, channel, step) {
  const { name, unit } = cohort.channels[channel];
  const formatRange = (values) => `${[...new Set(values)].map((value) => formatAmount(value)).join(" to ")} ${unit}`;
  if (step >= length) {
    const [value, lower, upper] = ["value", "lower", "upper"].map((key) => forecast?.[channel][key][step - length]);
    return value === undefined ? [] : [`${name} forecast: ${formatRange([value])}`, `90% interval: ${formatRange([lower, upper])}`];
  }
  const signals = window.channels[channel];
  const [readings, [trend], [fit]] = [signals.readings, signals.trend, signals.fit].map((values) => getBinValues(window, values ?? [], step));
  const lines = [`${name}: ${readings.length ? formatRange(readings) : "not measured"}`];
  if (fit !== undefined && window.stride === 1) {
    lines.push(`baseline ${formatAmount(signals.baseline)}, trend ${formatChange(trend - signals.baseline)}, events ${formatChange(fit - trend)}`);
  }
  const radius = MARKER_RADIUS / frame.stepWidth;
  const events = (window.events ?? []).filter((event) => event.channel === channel
    && (Math.abs(event.peak - step) <= radius || (event.kind !== "shift" && event.start <= step && step <= event.end)));
  const [event] = events.toSorted((a, b) => Math.abs(a.peak - step) - Math.abs(b.peak - step));
  if (event) {
    lines.push("", `${event.kind === "shift" ? "Lasting shift" : "Event"} of type ${event.type}: ${formatChange(event.size, unit)}`);
    lines.push(`from ${clock.formatStep(event.start)} to ${clock.formatStep(event.end)}`);
  }
  return lines;
}

function describeScore({ window, prediction, scoreTitle }, step) {
  const values = getBinValues(window, window.scores, step);
  return values.length ? [`${scoreTitle}: ${Number(values.at(-1).toPrecision(3))}${prediction.unit}`] : [];
}

export function showTooltip(view, panel, step, { clientX, clientY }) {
  const lines = panel.dataset.channel ? describeChannel(view, Number(panel.dataset.channel), step) : describeScore(view, step);
  tooltip.textContent = [view.clock.formatStep(step), ...lines].join("\n");
  tooltip.hidden = false;
  const { offsetWidth, offsetHeight } = tooltip;
  tooltip.style.left = `${Math.max(Math.min(clientX + OFFSET, document.documentElement.clientWidth - offsetWidth - 4), 4)}px`;
  tooltip.style.top = `${clientY - offsetHeight - OFFSET > 0 ? clientY - offsetHeight - OFFSET : clientY + OFFSET}px`;
}

export function hideTooltip() {
  tooltip.hidden = true;
}
