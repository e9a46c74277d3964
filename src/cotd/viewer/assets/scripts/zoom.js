// Zooming and panning the chart, by pointer, buttons and keys.
import { updateAddress } from "viewer/address.js";
import { createElement, getElement } from "viewer/dom.js";
import { hideTooltip, showTooltip } from "viewer/tooltip.js";

const [MIN_STEPS, MIN_DRAG_PIXELS] = [6, 8];
const KEY_ACTIONS = { ArrowLeft: "earlier", ArrowRight: "later", "+": "in", "=": "in", "-": "out", 0: "all" };
const panels = getElement("panels");
export const pointerRange = createElement("div", { id: "pointer-range", hidden: "" });

/** Return the address's parameters for `size` steps around `centre`, within the `total`. */
export function getRangeParameters(centre, size, total) {
  const count = Math.max(Math.round(size), MIN_STEPS);
  if (count >= total) return { from: null, to: null };
  const from = Math.min(Math.max(Math.round(centre - count / 2), 0), total - count);
  return { from, to: from + count };
}

function applyAction(action, { start, stop, total }) {
  const [centre, size] = [(start + stop) / 2, stop - start];
  const [shift, factor] = { earlier: [-0.5, 1], later: [0.5, 1], in: [0, 0.4], out: [0, 2.5], all: [0, Infinity] }[action];
  updateAddress(getRangeParameters(centre + shift * size, factor * size, total));
}

function hidePointer() {
  pointerRange.hidden = true;
  hideTooltip();
}

/** `getView` returns what is drawn, and `getRange` what is requested. `onStepClick` gets clicks on the predictions. */
export function watchGestures(getView, getRange, onStepClick) {
  let dragStart = null;
  const getX = (event) => event.clientX - panels.getBoundingClientRect().left;
  const isDragging = (event) => dragStart !== null && Math.abs(getX(event) - dragStart) >= MIN_DRAG_PIXELS;

  function showPointer(event) {
    const [view, panel] = [getView(), event.target.closest("#panels > svg")];
    if (!view || !panel) return;
    const step = view.frame.getStep(getX(event));
    const [left, right] = isDragging(event) ? [dragStart, getX(event)].sort((a, b) => a - b) : Array(2).fill(view.frame.getX(step));
    Object.assign(pointerRange.style, { left: `${left}px`, width: `${right - left}px` });
    pointerRange.hidden = false;
    showTooltip(view, panel, step, event);
  }

  function finishDrag(event) {
    const view = getView();
    if (view && isDragging(event)) {
      const [first, last] = [dragStart, getX(event)].map(view.frame.getStep).sort((a, b) => a - b);
      hidePointer();
      updateAddress(getRangeParameters((first + last + 1) / 2, last + 1 - first, getRange().total));
    } else if (view && dragStart !== null && event.target.closest("[data-scores]")) {
      onStepClick(view.frame.getStep(getX(event)));
    }
    dragStart = null;
  }

  panels.addEventListener("pointerdown", (event) => {
    dragStart = event.button === 0 ? getX(event) : null;
    showPointer(event);
  });
  panels.addEventListener("pointermove", showPointer);
  addEventListener("pointerup", finishDrag);
  // The browser cancels the pointer when a touch turns into a scroll.
  panels.addEventListener("pointercancel", () => (dragStart = null));
  panels.addEventListener("pointerleave", ({ pointerType }) => pointerType === "mouse" && hidePointer());
  for (const name of ["pointercancel", "scroll", "hashchange"]) addEventListener(name, hidePointer);
  panels.addEventListener("dblclick", () => applyAction("all", getRange()));
  panels.addEventListener("keydown", (event) => {
    if (!(event.key in KEY_ACTIONS) || event.ctrlKey || event.metaKey || event.altKey) return;
    event.preventDefault();
    applyAction(KEY_ACTIONS[event.key], getRange());
  });
  for (const button of document.querySelectorAll("[data-zoom]")) {
    button.addEventListener("click", () => applyAction(button.dataset.zoom, getRange()));
  }
}
