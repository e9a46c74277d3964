// Drawing the patient's panels as plain SVG, which redraws within a frame and saves as it is.
import { chooseRoundInterval, listMultiples } from "viewer/clock.js";
import { cohort } from "viewer/data.js";
import { createSvgElement } from "viewer/dom.js";
import { formatAmount, formatHeading } from "viewer/format.js";
import { isLayerVisible, LAYERS } from "viewer/layers.js";
import { formatArea, formatDots, formatLine, getBinValues, listPoints } from "viewer/series.js";

export const TEXT_STYLE = { "font-family": "system-ui, sans-serif", "font-size": 11, fill: "#5a6775" };
const [LEFT, RIGHT, TOP, AXIS_HEIGHT, TICK_SPACING] = [44, 6, 24, 24, 80];
const GRID_STYLE = { stroke: "#edf0f3", fill: "none" };

/** The horizontal scale that all panels share, for the steps from `start` to `stop` - 1. */
export function createFrame(start, stop, width, clock) {
  const plotWidth = width - LEFT - RIGHT;
  const stepWidth = plotWidth / Math.max(stop - start, 1);
  return {
    start, stop, width, plotWidth, stepWidth,
    ticks: clock.listTicks(start - 0.5, stop - 0.5, Math.max(plotWidth / TICK_SPACING, 2)),
    getX: (step) => LEFT + (step - start + 0.5) * stepWidth,
    getStep: (x) => Math.min(Math.max(Math.floor((x - LEFT) / stepWidth) + start, start), stop - 1),
  };
}

export function drawTimeAxis({ width, ticks, getX }) {
  const marks = ticks.map(({ step }) => `M${getX(step).toFixed(1)} ${AXIS_HEIGHT - 6}v5`).join("");
  const labels = ticks.filter(({ step, text }) => getX(step) + 3 * text.length < width)
    .map(({ step, text }) => createSvgElement("text", { x: getX(step), y: 13, "text-anchor": "middle" }, text));
  const line = createSvgElement("path", { d: `M${LEFT} ${AXIS_HEIGHT - 1}H${width - RIGHT}${marks}`, stroke: "#aab4be", fill: "none" });
  return createSvgElement("svg", { width, height: AXIS_HEIGHT, ...TEXT_STYLE }, line, labels);
}

function findValueRange(pointLists) {
  const values = pointLists.flat().map(([, value]) => value).filter((value) => value !== null);
  const [low, high] = values.length ? [values.reduce((a, b) => Math.min(a, b)), values.reduce((a, b) => Math.max(a, b))] : [0, 1];
  const margin = 0.1 * (high - low) || 0.05 * Math.abs(high) || 1;
  return [low - margin, high + margin];
}

const listLevelPoints = (value, frame, length) => [[frame.getX(Math.max(frame.start, 0) - 0.5), value], [frame.getX(Math.min(frame.stop, length) - 0.5), value]];

const mapValues = (object, transform) => Object.fromEntries(Object.entries(object).map(([key, value]) => [key, transform(value)]));

/** The ends extend by half a step, so that a forecast of one step has a width. */
function listForecastPoints(values, frame, length) {
  const points = listPoints({ start: length, stride: 1 }, values, frame);
  const extendPoint = ([x, value], sign) => [x + (sign * frame.stepWidth) / 2, value];
  return [extendPoint(points[0], -1), ...points, extendPoint(points.at(-1), 1)];
}

function formatSpan(frame, [first, last], height) {
  const [left, right] = [Math.max(frame.getX(first - 0.5), 0), Math.min(frame.getX(last + 0.5), frame.width)];
  return right < left ? "" : `M${left} ${TOP}H${Math.max(right, left + 2)}V${height}H${left}Z`;
}

/**
 * Return the panel's SVG, and the keys of the layers that it has, visible or not.
 * The scale fits `scaled`, a list of lists of points. `buildPaths(getY)` returns each layer's path data.
 */
function drawPanel({ frame, height, toggled }, title, scaled, buildPaths, attributes) {
  const [low, high] = findValueRange(scaled);
  const getY = (value) => TOP + ((high - value) / (high - low)) * (height - TOP);
  const levels = listMultiples(low, high, chooseRoundInterval((high - low) / Math.min(height / 22, 8)));
  const grid = [...levels.map((value) => `M${LEFT} ${getY(value).toFixed(1)}H${frame.width}`), ...frame.ticks.map(({ step }) => `M${frame.getX(step).toFixed(1)} ${TOP}V${height}`)];
  const paths = buildPaths(getY);
  const layers = Object.keys(LAYERS).filter((key) => paths[key]);
  const drawLayer = (key) => createSvgElement("g", { "data-layer": key, ...LAYERS[key].style },
    createSvgElement("path", { d: paths[key] }), key === "readings" && createSvgElement("path", { d: paths.dots, "stroke-width": 3.4 }));
  const bounds = { x: LEFT, y: TOP, width: frame.plotWidth, height: height - TOP };
  const element = createSvgElement("svg", { width: frame.width, height: height + 4, role: "img", "aria-label": title, ...TEXT_STYLE, ...attributes },
    createSvgElement("text", { x: LEFT, y: TOP - 6, "font-size": 12.5, "font-weight": 600, fill: "#1c2733" }, title),
    levels.map((value) => createSvgElement("text", { x: LEFT - 6, y: getY(value) + 4, "text-anchor": "end" }, formatAmount(value))),
    createSvgElement("svg", { ...bounds, viewBox: Object.values(bounds).join(" ") },
      createSvgElement("path", { d: grid.join(""), ...GRID_STYLE }),
      layers.filter((key) => isLayerVisible(key, toggled)).map(drawLayer)));
  return { element, layers };
}

function formatMarkers({ frame, window }, channel, kind, getY) {
  const events = (window.events ?? []).filter((event) =>
    event.channel === channel && event.kind === kind && event.peak >= frame.start && event.peak < frame.stop);
  const size = events.length > frame.plotWidth / 15 ? 3 : 5.5;
  const outline = kind === "shift" ? `m-4-4h8v8h-8Z` : `m0 ${-size}l${size} ${size}l${-size} ${size}l${-size} ${-size}Z`;
  return events.map(({ peak, size: change }) => {
    const value = getBinValues(window, window.channels[channel].fit, peak).at(change > 0 ? -1 : 0);
    return `M${frame.getX(peak).toFixed(1)} ${getY(value).toFixed(1)}${outline}`;
  }).join("");
}

function formatResiduals({ readings, fit }, getY) {
  if (readings.length !== fit.length) return "";
  return readings.map((point, index) => formatLine(point[1] === null ? [] : [fit[index], point], getY)).join("");
}

export function drawChannelPanel(view, channel) {
  const { frame, window, length, highlight, height } = view;
  const { baseline, baselineMargin, ...signals } = window.channels[channel];
  const points = { fit: [], trend: [], drift: [], shift: [], ...mapValues(signals, (values) => listPoints(window, values, frame)) };
  const forecast = frame.stop > length && view.forecast?.[channel] && mapValues(view.forecast[channel], (values) => listForecastPoints(values, frame, length));
  const getLevel = (value) => listLevelPoints(value, frame, length);
  const isSparse = points.readings.filter(([, value]) => value !== null).length < frame.plotWidth / 3;
  const buildPaths = (getY) => ({
    highlight: highlight?.channel === channel && formatSpan(frame, highlight.span, height),
    readings: formatLine(points.readings, getY),
    dots: isSparse ? formatDots(points.readings, getY) : "",
    baseline: formatLine(getLevel(baseline), getY),
    ...(signals.fit && {
      baselineInterval: formatArea(getLevel(baseline - baselineMargin), getLevel(baseline + baselineMargin), getY),
      trendInterval: formatArea(points.trendLower, points.trendUpper, getY),
      fitInterval: formatArea(points.fitLower, points.fitUpper, getY),
      events: formatArea(points.trend, points.fit, getY),
      residual: frame.stepWidth >= 1 && window.stride === 1 && formatResiduals(points, getY),
      trend: formatLine(points.trend, getY),
      drift: formatLine(points.drift, getY),
      shift: formatLine(points.shift, getY),
      transientMarkers: formatMarkers(view, channel, "transient", getY),
      shiftMarkers: formatMarkers(view, channel, "shift", getY),
    }),
    ...(forecast && { forecast: formatLine(forecast.value, getY), forecastInterval: formatArea(forecast.lower, forecast.upper, getY) }),
  });
  const scaled = [points.readings, points.fit, points.trend, getLevel(baseline), ...(forecast ? [forecast.lower, forecast.upper] : [])];
  return drawPanel(view, formatHeading(cohort.channels[channel]), scaled, buildPaths, { "data-channel": channel });
}

/** The prediction at every step. */
export function drawScorePanel(view) {
  const { frame, window, length, height, prediction, whatIf } = view;
  const scores = listPoints(window, window.scores, frame);
  const changed = whatIf?.scores ? listPoints(whatIf, whatIf.scores, frame) : [];
  const threshold = prediction.threshold === null ? [] : listLevelPoints(prediction.threshold, frame, length);
  const positive = listPoints(window, window.positive ?? [], frame).filter(([, value]) => value);
  const barWidth = Math.max(frame.stepWidth * window.stride, 1.5);
  const buildPaths = (getY) => ({
    highlight: formatSpan(frame, [prediction.step, prediction.step], height),
    positive: positive.map(([x]) => `M${x - barWidth / 2} ${TOP}h${barWidth}V${height}h${-barWidth}Z`).join(""),
    scores: formatLine(scores, getY),
    whatIf: formatLine(changed, getY),
    threshold: formatLine(threshold, getY),
  });
  const title = formatHeading({ name: view.scoreTitle, unit: prediction.unit });
  return drawPanel(view, title, [scores, changed, threshold], buildPaths, { "data-scores": "" });
}
