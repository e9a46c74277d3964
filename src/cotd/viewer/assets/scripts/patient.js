// The patient's view: finding the record, requesting what the address asks for, and showing it.
import { formatAddress, parseInteger, readAddress, updateAddress } from "viewer/address.js";
import { clearChart, drawChart, getDrawnView } from "viewer/chart.js";
import { Clock } from "viewer/clock.js";
import { createDrawingAdvice, createTopReasons } from "viewer/cohort.js";
import { cohort, findColumn } from "viewer/data.js";
import { createElement, getElement, setChildren } from "viewer/dom.js";
import { showEvents } from "viewer/events.js";
import { replaceFigures } from "viewer/figures.js";
import { formatCell, formatInteger } from "viewer/format.js";
import { listWhatIfChannels, showPrediction, showReasons, showWhatIf } from "viewer/prediction.js";
import { formatPatientAddress, getSelectionParameters, selectRecords } from "viewer/selection.js";
import { requestLatest, source } from "viewer/source.js";
import { getRangeParameters, watchGestures } from "viewer/zoom.js";

const [MAX_FACTS, CONTEXT_FACTOR, MIN_CONTEXT_STEPS] = [8, 5, 48];
const READINGS_DELAY_MS = 60;
let patient = null;
let renderCount = 0;

function showHeading(id, index) {
  const selection = selectRecords();
  const position = selection.indexOf(index);
  const createLink = (offset, text) => position >= 0 && position + offset in selection
    && createElement("a", { class: "button", href: formatPatientAddress(selection[position + offset]) }, text);
  const count = position >= 0 ? `${formatInteger(position + 1)} of ${formatInteger(selection.length)}` : "Cohort";
  const facts = index < 0 ? [] : cohort.columns.filter(({ key }) => /^(covariate|phenotype)/.test(key)).slice(0, MAX_FACTS);
  getElement("patient-id").textContent = id;
  getElement("patient-facts").textContent = facts.map((column) => `${column.name}: ${formatCell(column, index)}`).join(" · ");
  setChildren(getElement("patient-navigation"),
    createElement("a", { href: formatAddress("cohort", getSelectionParameters()) }, count), createLink(-1, "Previous"), createLink(1, "Next"));
}

async function createAbsenceMessage(id, index) {
  if (index < 0) return createElement("p", {}, `“${id}” is not in this cohort.`);
  const [score, [reasons]] = [findColumn("score"), await source.listTopReasons([index])];
  return [
    createElement("p", {}, createElement("strong", {}, `${id} is in this cohort, but is not drawn in this report.`)),
    score && createElement("p", {}, `${score.name}: ${formatCell(score, index)}`),
    createElement("p", { class: "top-reasons" }, createTopReasons(reasons)),
    createElement("p", { class: "muted" }, createDrawingAdvice()),
  ];
}

function readChannels({ channels } = readAddress().parameters) {
  return channels ? patient.measured.filter((channel) => channels.split(",").includes(String(channel))) : patient.channels.toSorted((a, b) => a - b);
}

function readRange({ from, to } = readAddress().parameters) {
  const total = Math.max((patient?.length ?? 0) + (patient?.horizon ?? 0), 1);
  const start = parseInteger(from, 0, total - 1, 0);
  return { start, stop: parseInteger(to, start + 1, total, total), total };
}

function readHighlight({ mark = "" }) {
  const [channel, first, last] = mark.split(",").map((text) => parseInteger(text, 0, Infinity));
  return Number.isInteger(last) ? { channel, span: [first, last] } : null;
}

/** Highlight a span of one channel, with some context on each side, and scroll to it. */
async function showSpan(channel, [first, last], reason = null) {
  const size = Math.max(CONTEXT_FACTOR * (last + 1 - first), MIN_CONTEXT_STEPS);
  const channels = readChannels().includes(channel) ? {} : { channels: [...readChannels(), channel].join() };
  const range = getRangeParameters((first + last + 1) / 2, size, readRange().total);
  await updateAddress({ ...channels, ...range, mark: [channel, first, last].join(), reason });
  getElement("panels").querySelector(`[data-channel="${channel}"]`)?.scrollIntoView({ block: "nearest" });
}

function showChannelPicker(channels) {
  getElement("channel-picker").firstChild.textContent = `Channels: ${channels.length} of ${patient.measured.length}`;
  for (const input of getElement("channel-options").querySelectorAll("input")) input.checked = channels.includes(Number(input.value));
}

function openPatient(id, index, description) {
  patient = { ...description, id, index, scoreTitle: description.prediction?.title, clock: new Clock(description.axis, description.length) };
  const { measured, prediction, hasCycles } = patient;
  const getName = (channel) => cohort.channels[channel].name;
  setChildren(getElement("channel-options"), measured.map((value) =>
    createElement("label", {}, createElement("input", { type: "checkbox", value }), " ", getName(value))));
  setChildren(getElement("cycle-channel"), measured.map((channel) => new Option(getName(channel), channel)));
  listWhatIfChannels(measured);
  getElement("cycles").hidden = !hasCycles || !measured.length;
  getElement("patient-figure").hidden = !prediction?.figure;
  replaceFigures(getElement("patient-figure"), prediction?.figure ? [prediction.figure] : [], `survival-${id}`);
  replaceFigures(getElement("cycle-figures"), [], "");
}

async function showCycles(parameters, isCurrent) {
  const channel = patient.measured.find((each) => String(each) === parameters.daily) ?? patient.channels[0];
  if (getElement("cycles").hidden || patient.cycleChannel === channel) return;
  const charts = await requestLatest("getCycles", patient.index, channel);
  if (!isCurrent()) return;
  getElement("cycle-channel").value = patient.cycleChannel = channel;
  replaceFigures(getElement("cycle-figures"), charts, `day-by-day-${patient.id}`);
}

/** If the parts take long, the readings are drawn first. The forecast and the what-if come last. */
async function showRecord(parameters, isCurrent) {
  const { index, length } = patient;
  const [channels, { start, stop }, reportedStep] = [readChannels(parameters), readRange(parameters), patient.prediction?.step ?? null];
  const step = source.runsModel && reportedStep !== null ? parseInteger(parameters.at, 0, length - 1, reportedStep) : reportedStep;
  const view = { ...patient, channels, start, stop, toggled: parameters.toggle?.split(",") ?? [], highlight: readHighlight(parameters) };
  getElement("panels").ariaBusy = true;
  showChannelPicker(channels);
  if (step !== reportedStep) Object.assign(view, await requestLatest("explainStep", index, step));
  if (!isCurrent()) return;
  const showWindow = (window, isPending) => {
    Object.assign(view, { window, isPending });
    getElement("patient").hidden = false;
    showPrediction(view, reportedStep);
    showReasons(view, parseInteger(parameters.reason, 0, Infinity), showSpan);
    showWhatIf(view.prediction, parameters);
    drawChart(view);
    showEvents(view, showSpan);
  };
  // One more step on each side lets the lines reach the edges.
  const query = [index, start - 1, stop + 1, channels];
  const timer = source.runsModel && setTimeout(async () => {
    const readings = await requestLatest("getReadings", ...query);
    if (isCurrent() && !view.window) showWindow(readings, true);
  }, READINGS_DELAY_MS);
  const window = await requestLatest("getWindow", ...query).finally(() => clearTimeout(timer));
  if (!isCurrent()) return;
  showWindow(window, false);
  showCycles(parameters, isCurrent);
  if (source.runsModel) await addModelResults(view, parameters, step, isCurrent);
  if (isCurrent()) getElement("panels").ariaBusy = false;
}

async function addModelResults(view, parameters, step, isCurrent) {
  const { index, length, stop, prediction } = view;
  const [forecast, whatIf] = await Promise.all([
    stop > length && !view.forecast && requestLatest("getForecast", index),
    prediction && parameters.change && requestLatest("predictWhatIf", index, parameters.change, parameters.changed, step),
  ]);
  if (!isCurrent()) return;
  if (forecast) patient.forecast = forecast;
  if (whatIf) showWhatIf(prediction, parameters, whatIf);
  if (forecast || whatIf?.scores) drawChart({ ...view, forecast: patient.forecast, whatIf });
}

export async function showPatient(parameters) {
  const { id = "" } = parameters;
  const [index, renderIndex, message] = [cohort.ids.indexOf(id), ++renderCount, getElement("patient-message")];
  const isCurrent = () => renderIndex === renderCount && readAddress().view === "patient";
  if (patient?.id !== id || !getDrawnView()) {
    // Nothing of the previous patient may stay on screen under this id.
    closePatient();
    showHeading(id, index);
    if (index < 0 || !source.isDrawn(index)) {
      setChildren(message, await createAbsenceMessage(id, index));
      message.hidden = false;
      return;
    }
    const description = await requestLatest("getPatient", index);
    if (!isCurrent()) return;
    openPatient(id, index, description);
  }
  await showRecord(parameters, isCurrent);
}

export function closePatient() {
  patient = null;
  getElement("patient").hidden = getElement("patient-message").hidden = true;
  clearChart();
}

getElement("channel-options").addEventListener("input", ({ currentTarget }) =>
  updateAddress({ channels: [...currentTarget.querySelectorAll(":checked")].map(({ value }) => value).join() || "none" }));
getElement("cycle-channel").addEventListener("input", ({ target }) => updateAddress({ daily: target.value }));
watchGestures(getDrawnView, readRange, (step) => source.runsModel && step < patient.length && updateAddress({ at: step, reason: null, mark: null }));
