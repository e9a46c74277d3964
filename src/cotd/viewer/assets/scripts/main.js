// Showing the view that the address names, and the search box.
import { formatAddress, readAddress, updateAddress, watchAddress } from "viewer/address.js";
import { showCohort } from "viewer/cohort.js";
import { cohort } from "viewer/data.js";
import { getElement } from "viewer/dom.js";
import { attachChart } from "viewer/figures.js";
import { closePatient, showPatient } from "viewer/patient.js";
import { formatPatientAddress, selectRecords } from "viewer/selection.js";

const sections = new Map([...document.querySelectorAll("[data-view]")].map((section) => [section.dataset.view, section]));
const [search, error] = [getElement("search"), getElement("error")];
let shownPage = null;

async function showView() {
  const { view, parameters } = readAddress();
  const name = sections.has(view) ? view : "cohort";
  error.hidden = true;
  for (const [key, section] of sections) section.hidden = key !== name;
  for (const link of document.querySelectorAll("nav a")) link.ariaCurrent = link.hash === `#${name}` ? "page" : null;
  const query = (name === "cohort" && parameters.q) || "";
  if (search.value !== query) search.value = query;
  if (name !== "patient") closePatient();
  const showing = { cohort: showCohort, patient: showPatient }[name]?.(parameters);
  const page = `${name} ${parameters.id}`;
  if (shownPage && shownPage !== page && !query) {
    scrollTo(0, 0);
    sections.get(name).querySelector("h2").focus({ preventScroll: true });
  }
  shownPage = page;
  await showing;
}

function filterById() {
  if (readAddress().view !== "cohort") history.pushState(null, "", formatAddress("cohort"));
  updateAddress({ q: search.value, page: null });
}

/** Open the record with the typed id, whatever the filters, or else the only one that is listed. */
function openTypedId(event) {
  event.preventDefault();
  const [id, selection] = [search.value.trim(), selectRecords()];
  if (cohort.ids.includes(id)) location.hash = formatAddress("patient", { id });
  else if (id && selection.length === 1) location.hash = formatPatientAddress(selection[0]);
}

addEventListener("unhandledrejection", ({ reason }) => {
  error.textContent = reason?.message ?? "The page could not load part of this view.";
  error.hidden = false;
});
for (const figure of document.querySelectorAll("[data-figure]")) attachChart(figure, cohort.figures[figure.dataset.figure], figure.dataset.figure);
search.addEventListener("input", filterById);
getElement("search-form").addEventListener("submit", openTypedId);
watchAddress(showView);
showView();
