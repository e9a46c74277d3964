// Saving the cohort's selection as CSV.
import { cohort } from "viewer/data.js";
import { getElement } from "viewer/dom.js";
import { saveCsv } from "viewer/download.js";
import { formatHeading } from "viewer/format.js";
import { selectRecords } from "viewer/selection.js";
import { source } from "viewer/source.js";

const BATCH_SIZE = 200; // the server's MAX_LISTED_RECORDS
const button = getElement("save-csv");
const buttonText = button.textContent;
let saving = null;

const formatReason = ([label, sign]) => (sign ? `${label} (${sign > 0 ? "raises" : "lowers"})` : label);

/** The viewer computes most reasons on demand. Return null if the user does not wait for them. */
async function listReasonCells(indices) {
  const cells = [];
  while (cells.length < indices.length && !saving.skipsReasons) {
    if (cells.length) button.textContent = `Save without reasons (${Math.floor((100 * cells.length) / indices.length)}% done)`;
    const batch = await source.listTopReasons(indices.slice(cells.length, cells.length + BATCH_SIZE));
    cells.push(...batch.map((reasons) => reasons.map(formatReason).join("; ")));
  }
  return cells.length === indices.length ? cells : null;
}

async function saveSelection() {
  const indices = selectRecords();
  const reasons = await listReasonCells(indices);
  const getValue = ({ values, levels }, index) => (levels ? levels[values[index]] : values[index]);
  const headings = ["id", ...cohort.columns.map(formatHeading)];
  const rows = indices.map((index) => [cohort.ids[index], ...cohort.columns.map((column) => getValue(column, index))]);
  if (reasons) {
    headings.push(cohort.predicts ? "Top reasons" : "Largest findings");
    rows.forEach((row, position) => row.push(reasons[position]));
  }
  saveCsv([headings, ...rows], "selection.csv");
}

/** A second click, while the reasons are computed, saves without them. */
button.addEventListener("click", async () => {
  if (saving) {
    saving.skipsReasons = true;
    return;
  }
  saving = { skipsReasons: false };
  try {
    await saveSelection();
  } finally {
    [saving, button.textContent] = [null, buttonText];
  }
});
