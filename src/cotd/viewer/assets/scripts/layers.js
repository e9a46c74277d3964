// Every mark of the patient's chart: its name, its style and its sample in the legend, from back to front.
import { colours } from "viewer/data.js";
import { createSvgElement } from "viewer/dom.js";

const FORECAST_COLOUR = "#7b5ea7";
const defineArea = (name, fill, opacity, isOptional = false) =>
  ({ name, isOptional, sample: "M0 1h20v10h-20Z", style: { fill, "fill-opacity": opacity } });
const defineLine = (name, stroke, width, dashes = null) =>
  ({ name, sample: "M1 6h18", style: { fill: "none", stroke, "stroke-width": width, "stroke-dasharray": dashes, "stroke-linecap": "round", "stroke-linejoin": "round" } });
const defineMarker = (name, sample) => ({ name, sample, style: { fill: colours.event, stroke: "#fff", "stroke-width": 0.6 } });

export const LAYERS = {
  highlight: defineArea("selected", "#f5c518", 0.2),
  positive: defineArea("labelled positive", colours.covariate, 0.22),
  fitInterval: defineArea("fit interval", "#7d8b99", 0.17),
  baselineInterval: defineArea("baseline interval", colours.static, 0.15, true),
  trendInterval: defineArea("trend interval", colours.trend, 0.17, true),
  forecastInterval: defineArea("forecast interval", FORECAST_COLOUR, 0.15),
  events: defineArea("+ events", colours.event, 0.4),
  residual: { ...defineLine("residual", colours.residual, 1.5), sample: "M4 2v8M10 4v4M16 1v10", isOptional: true },
  baseline: defineLine("baseline", colours.static, 1.3, "5 4"),
  readings: { ...defineLine("readings", colours.value, 0.7), sample: "M1 8l6-5 6 6 6-5" },
  drift: defineLine("trend without its rhythm", colours.trend, 1.3, "1 4"),
  trend: defineLine("+ trend", colours.trend, 1.8),
  shift: defineLine("+ lasting shifts", colours.event, 1.3),
  forecast: defineLine("forecast", FORECAST_COLOUR, 1.8, "3 4"),
  transientMarkers: defineMarker("event peak", "M10 1l5 5-5 5-5-5Z"),
  shiftMarkers: defineMarker("start of a shift", "M6 2h8v8h-8Z"),
  threshold: defineLine("alarm threshold", colours.residual, 1.2, "2 4"),
  scores: defineLine("prediction", "#882255", 2),
  whatIf: defineLine("what-if prediction", colours.observed, 2, "5 4"),
};

/** `toggled` lists the layers whose visibility differs from their default. */
export const isLayerVisible = (key, toggled) => toggled.includes(key) === Boolean(LAYERS[key].isOptional);

export const createLayerSample = (key, attributes = {}) =>
  createSvgElement("svg", { width: 20, height: 12, "aria-hidden": true, ...attributes }, createSvgElement("path", { d: LAYERS[key].sample, ...LAYERS[key].style }));
