// The cohort's filters: a list for each column of categories, and a range for each one of numbers.
import { updateAddress } from "viewer/address.js";
import { cohort } from "viewer/data.js";
import { createElement, getElement, setChildren } from "viewer/dom.js";
import { formatHeading } from "viewer/format.js";

const form = getElement("filters");
const isPrimary = ({ key }) => ["class", "score", "outcome"].includes(key) || key.startsWith("phenotype");

function createListFilter(title, name, options) {
  const select = createElement("select", { name }, new Option("Any", ""), options.map(([value, text]) => new Option(text, value)));
  return createElement("label", { class: "filter" }, createElement("span", {}, title), select);
}

function createColumnFilter(column) {
  if (column.levels) return createListFilter(column.name, `is-${column.key}`, column.levels.map((level) => [level, level]));
  const createInput = (limit) => createElement("input", {
    type: "number", step: "any", name: `${limit}-${column.key}`, placeholder: limit, "aria-label": `${column.name}, ${limit}imum`,
  });
  const range = createElement("span", {}, createInput("min"), " – ", createInput("max"));
  return createElement("div", { class: "filter" }, createElement("span", {}, formatHeading(column)), range);
}

const typeOptions = Object.entries(cohort.eventTypes).map(([type, text]) => [type, `Type ${type}: ${text}`]);
const otherFilters = createElement("div", {}, cohort.columns.filter((column) => !isPrimary(column)).map(createColumnFilter));
const details = createElement("details", {}, createElement("summary", {}, "More filters"), otherFilters);
setChildren(form, cohort.columns.filter(isPrimary).map(createColumnFilter), createListFilter("Event type", "type", typeOptions), details);
form.addEventListener("input", ({ target }) => updateAddress({ [target.name]: target.value, page: null }));
form.addEventListener("submit", (event) => event.preventDefault());

export function showFilters(parameters) {
  for (const control of form.elements) {
    const value = parameters[control.name] ?? "";
    if (control.value !== value) control.value = value;
    if (value && details.contains(control)) details.open = true;
  }
}
