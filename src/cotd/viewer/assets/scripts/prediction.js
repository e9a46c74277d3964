// A patient's prediction, its reasons, and the what-if beside it.
import { updateAddress } from "viewer/address.js";
import { cohort, findColumn } from "viewer/data.js";
import { createElement, createMeter, getElement, keepFocus, setChildren } from "viewer/dom.js";
import { formatCell, formatHeading } from "viewer/format.js";
import { source } from "viewer/source.js";

const whatIfForm = getElement("what-if-form");
const createLine = (...children) => createElement("p", { class: "muted" }, children);
const createScore = (title, value) => createElement("div", {}, createLine(title), createElement("p", { class: "score" }, value));

/** `reportedStep` is the step that stands for the record, if the model predicts for each. */
export function showPrediction({ index, prediction, clock, label, length, isBinned }, reportedStep) {
  const followUp = findColumn("follow-up");
  const onchange = ({ target }) => updateAddress({ at: target.value });
  // A binned step's prediction is available at the step's end.
  const isByStep = prediction && prediction.step !== null;
  const card = getElement("prediction");
  card.hidden = !prediction && !label;
  keepFocus(card, () => setChildren(card,
    prediction && [createScore(prediction.title, prediction.value), prediction.details.map((text) => createLine(text))],
    isByStep && createLine(`${prediction.step === reportedStep ? `${prediction.stepName}, at` : "At"} ${clock.formatStep(prediction.step + isBinned)}`),
    isByStep && source.runsModel && createElement("input", { type: "range", min: 0, max: length - 1, value: prediction.step, "data-key": "step", "aria-label": "Step to explain", onchange }),
    label && createElement("p", {}, `${findColumn("outcome").name}, observed: `, createElement("strong", {}, label)),
    followUp && createLine(`${formatHeading(followUp)}: ${formatCell(followUp, index)}`)));
}

/** `showSpan` is called with a channel, its first and last step, and the reason's index. */
export function showReasons({ reasons, clock, length, measured }, selectedIndex, showSpan) {
  const largest = Math.max(...reasons.map(({ contribution }) => Math.abs(contribution)));
  const createItem = ({ text, span, steps, note, channel, contribution, effect }, index) => {
    const [arrow, direction] = contribution > 0 ? ["▲", "raises"] : ["▼", "lowers"];
    const contents = [
      span ? `${text}, from ${clock.formatStep(span[0])}${note}` : text,
      effect && createElement("small", { class: direction }, `${arrow} ${effect}`, createMeter(Math.abs(contribution) / largest)),
    ];
    if (!measured.includes(channel)) return createElement("li", {}, createElement("div", {}, contents));
    const onclick = () => showSpan(channel, span ?? steps ?? [0, length - 1], index);
    return createElement("li", {}, createElement("button", { class: "plain", "data-key": index, "aria-pressed": index === selectedIndex, onclick }, contents));
  };
  const list = getElement("reasons");
  keepFocus(list, () => setChildren(list, reasons.length ? reasons.map(createItem) : createElement("li", {}, createLine("None."))));
}

export function listWhatIfChannels(channels) {
  if (!whatIfForm) return;
  setChildren(whatIfForm.elements.changed, new Option("in every channel", ""), channels.map((channel) => new Option(`in ${cohort.channels[channel].name}`, channel)));
}

/** `result` is undefined while it is computed. */
export function showWhatIf(prediction, { change = "", changed = "" }, result) {
  if (!whatIfForm) return;
  whatIfForm.elements.change.value = change;
  whatIfForm.elements.changed.value = changed;
  setChildren(getElement("what-if-result"), change && prediction && [
    createElement("div", { class: "comparison" }, createScore("As recorded", prediction.value), createScore("With the change", result?.value ?? "…")),
    createElement("p", { class: "footnote" }, "This probes the model. It is not the effect of a treatment."),
  ]);
}

whatIfForm?.addEventListener("input", async ({ target }) => {
  await updateAddress({ [target.name]: target.value });
  getElement("what-if-result").scrollIntoView({ block: "nearest" });
});
