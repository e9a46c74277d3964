// The patient's chart: its panels, time axis and legend, on screen and as a file.
import { updateAddress } from "viewer/address.js";
import { createElement, createSvgElement, getElement, keepFocus, setChildren } from "viewer/dom.js";
import { saveImage } from "viewer/download.js";
import { formatInteger } from "viewer/format.js";
import { createLayerSample, isLayerVisible, LAYERS } from "viewer/layers.js";
import { createFrame, drawChannelPanel, drawScorePanel, drawTimeAxis, TEXT_STYLE } from "viewer/panels.js";
import { source } from "viewer/source.js";
import { pointerRange } from "viewer/zoom.js";

const LEGEND_START = ["readings", "baseline", "trend", "drift", "events", "shift", "transientMarkers", "shiftMarkers", "fitInterval", "forecast", "forecastInterval", "scores"];
const LEGEND_ORDER = [...new Set([...LEGEND_START, ...Object.keys(LAYERS).toReversed()])];
const [MIN_PANEL_HEIGHT, MAX_PANEL_HEIGHT, TOTAL_HEIGHT, FILE_MARGIN] = [112, 300, 520, 16];
const [panels, legend] = [getElement("panels"), getElement("legend")];
let drawn = null;

export const getDrawnView = () => drawn;

function createLegendEntry(key, toggled) {
  const onclick = () => updateAddress({ toggle: [...new Set(toggled).symmetricDifference(new Set([key]))].join() });
  return createElement("button", { class: "plain", "data-key": key, "aria-pressed": isLayerVisible(key, toggled), onclick }, createLayerSample(key), LAYERS[key].name);
}

function describeResolution({ window, measured, maxWindow, isPending }) {
  if (!measured.length) return "This record has no readings.";
  const notes = window.stride > 1 ? [`Each point shows the lowest and highest of ${formatInteger(window.stride)} steps.`] : [];
  if (!source.runsModel && window.stride > 1) notes.push("To zoom to single readings, with their parts, run cotd view MODEL DATA.");
  else if (isPending) notes.push("Computing the parts…");
  else if (!window.events) notes.push(`Zoom in to ${maxWindow} or less to see the trend and events.`);
  return notes.join(" ");
}

export function drawChart(view) {
  const frame = createFrame(view.start, view.stop, panels.clientWidth, view.clock);
  const hasScores = Boolean(view.window.scores && view.prediction);
  const height = Math.min(Math.max(TOTAL_HEIGHT / (view.channels.length + hasScores), MIN_PANEL_HEIGHT), MAX_PANEL_HEIGHT);
  drawn = { ...view, frame, height };
  const results = [...(hasScores ? [drawScorePanel(drawn)] : []), ...view.channels.map((channel) => drawChannelPanel(drawn, channel))];
  drawn.layers = LEGEND_ORDER.filter((key) => results.some(({ layers }) => layers.includes(key)));
  setChildren(panels, results.map(({ element }) => element), pointerRange);
  setChildren(getElement("time-axis"), drawTimeAxis(frame));
  keepFocus(legend, () => setChildren(legend, drawn.layers.map((key) => createLegendEntry(key, view.toggled))));
  getElement("time-title").textContent = view.clock.formatTitle(view.start);
  getElement("resolution-note").textContent = describeResolution(view);
  Object.assign(panels.dataset, { id: view.id, start: view.start, stop: view.stop });
}

export function clearChart() {
  drawn = null;
  panels.replaceChildren();
  delete panels.dataset.id;
}

/** Stack the title, legend, panels and axis in one SVG. */
function formatChartFile({ id, prediction, frame, layers, toggled, clock, start }) {
  const elements = [];
  let [x, y] = [FILE_MARGIN, FILE_MARGIN + 14];
  const addText = (text, attributes) => elements.push(createSvgElement("text", { x, y, ...attributes }, text));
  addText(prediction ? `${id} · ${prediction.title}: ${prediction.value}` : id, { "font-size": 15, "font-weight": 600, fill: "#1c2733" });
  y += 24;
  for (const key of layers.filter((each) => isLayerVisible(each, toggled))) {
    const width = 40 + 6 * LAYERS[key].name.length;
    if (x + width > frame.width) [x, y] = [FILE_MARGIN, y + 18];
    elements.push(createLayerSample(key, { x, y: y - 10 }));
    addText(LAYERS[key].name, { x: x + 25 });
    x += width;
  }
  y += 8;
  for (const element of [getElement("time-axis").firstChild, ...panels.querySelectorAll(":scope > svg")]) {
    elements.push(createSvgElement("g", { transform: `translate(${FILE_MARGIN} ${y})` }, element.cloneNode(true)));
    y += element.height.baseVal.value;
  }
  addText(`${clock.formatTitle(start)}. Intervals are 90%.`, { x: FILE_MARGIN + frame.width / 2, y: y + 14, "text-anchor": "middle" });
  const size = { width: frame.width + 2 * FILE_MARGIN, height: Math.ceil(y + 14 + FILE_MARGIN) };
  const background = createSvgElement("rect", { ...size, fill: "#fff" });
  return new XMLSerializer().serializeToString(createSvgElement("svg", { ...size, ...TEXT_STYLE }, background, elements));
}

for (const button of document.querySelectorAll("[data-save]")) {
  button.addEventListener("click", () => drawn && saveImage(formatChartFile(drawn), `patient-${drawn.id}`, button.dataset.save));
}
new ResizeObserver(() => {
  if (drawn && panels.clientWidth && panels.clientWidth !== drawn.frame.width) requestAnimationFrame(() => drawn && drawChart(drawn));
}).observe(panels);
