// The list of the events in view.
import { formatAddress } from "viewer/address.js";
import { cohort } from "viewer/data.js";
import { createElement, getElement, keepFocus, setChildren } from "viewer/dom.js";
import { formatChange, formatInteger } from "viewer/format.js";

const MAX_ROWS = 100;
const table = getElement("event-table");

function describeList(events, isDecomposed) {
  if (!isDecomposed) return "Events are listed once the parts are drawn.";
  if (events.length > MAX_ROWS) return `These are the first ${MAX_ROWS} of ${formatInteger(events.length)}. Zoom in to list the others.`;
  return events.length ? "" : "There are no events in this range.";
}

/** `showSpan` is called with a channel and its first and last step. */
export function showEvents({ window, start, stop, clock }, showSpan) {
  const events = (window.events ?? []).filter((event) => event.end >= start && event.start < stop);
  const createRow = (event) => {
    const { name, unit } = cohort.channels[event.channel];
    const onclick = () => showSpan(event.channel, [event.start, event.end]);
    const type = `Type ${event.type}`;
    const cells = [
      createElement("button", { class: "plain", "data-key": `${event.channel}-${event.peak}`, onclick }, name),
      formatChange(event.size, unit), clock.formatStep(event.start), clock.formatStep(event.end),
      event.kind === "shift" ? "lasting shift" : event.size > 0 ? "spike" : "dip",
      event.type in cohort.eventTypes ? createElement("a", { href: formatAddress("cohort", { type: event.type }) }, type) : type,
    ];
    return createElement("tr", {}, cells.map((cell, index) => createElement("td", { class: index === 1 ? "number" : null }, cell)));
  };
  keepFocus(table, () => setChildren(table.tBodies[0], events.slice(0, MAX_ROWS).map(createRow)));
  table.hidden = !events.length;
  getElement("event-note").textContent = describeList(events, Boolean(window.events));
}
