// Building elements. Strings become text nodes, so ids and channel names are never parsed as markup.
export const getElement = (id) => document.getElementById(id);

function fillElement(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") element.addEventListener(name.replace(/^on/, ""), value);
    else if (value !== null && value !== undefined) element.setAttribute(name, value);
  }
  setChildren(element, children);
  return element;
}

/** Replace the children. Arrays are flattened, and null, undefined and false are skipped. */
export function setChildren(element, ...children) {
  element.replaceChildren(...children.flat(Infinity).filter((child) => child || child === 0));
}

export const createElement = (tag, attributes = {}, ...children) =>
  fillElement(document.createElement(tag), attributes, children);

export const createSvgElement = (tag, attributes = {}, ...children) =>
  fillElement(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

export const createMeter = (share) => createElement("span", { class: "meter", style: `--share: ${100 * share}%` });

/** Run `update`, and then refocus the element within `container` that has the focused one's `data-key`. */
export function keepFocus(container, update) {
  const key = container.contains(document.activeElement) && document.activeElement.dataset.key;
  update();
  if (key) container.querySelector(`[data-key="${key}"]`)?.focus({ preventScroll: true });
}
