// Statistical figures, drawn by Plotly. It is large, so it loads when the first one nears the screen.
import { formatAddress } from "viewer/address.js";
import { categories, cohort } from "viewer/data.js";
import { createElement, setChildren } from "viewer/dom.js";
import { saveImage } from "viewer/download.js";
import { source } from "viewer/source.js";

const CONFIG = { responsive: true, displayModeBar: false };
// Without dragging, a swipe on a figure scrolls the page.
const AXIS = { fixedrange: true, gridcolor: "#edf0f3", zerolinecolor: "#d5dbe1" };
const pendingCharts = new WeakMap();
let plotlyLoading;

function buildLayout({ data, layout }) {
  return {
    colorway: categories,
    dragmode: false,
    font: { family: "system-ui, sans-serif", size: 12, color: "#44515e" },
    margin: { l: 50, r: 10, t: 10, b: 40 },
    showlegend: data.filter((trace) => trace.showlegend !== false).length > 1,
    legend: { orientation: "h", y: 1, yanchor: "bottom" },
    ...layout,
    title: undefined,
    xaxis: { ...AXIS, ...layout.xaxis },
    yaxis: { ...AXIS, ...layout.yaxis },
  };
}

async function saveFigure(plot, title, stem, format) {
  const layout = { ...plot.layout, title: { text: title, y: 1, yanchor: "top", pad: { t: 14 } }, margin: { t: 70 } };
  const markup = await Plotly.toImage({ data: plot.data, layout }, { format: "svg", width: 800, height: 500, imageDataOnly: true });
  await saveImage(markup, stem, format);
}

async function drawFigure(figure) {
  const { chart, stem } = pendingCharts.get(figure);
  const title = chart.layout.title.text;
  const plot = createElement("div", { class: "plot" });
  const buttons = ["svg", "png"].map((format) => createElement("button",
    { "aria-label": `Save ${stem} as ${format.toUpperCase()}`, onclick: () => saveFigure(plot, title, stem, format) }, format.toUpperCase()));
  await (plotlyLoading ??= source.loadPlotly());
  setChildren(figure, createElement("figcaption", { class: "bar" }, title, createElement("span", { class: "actions" }, buttons)), plot);
  await Plotly.newPlot(plot, chart.data, buildLayout(chart), CONFIG);
  plot.on("plotly_click", ({ points: [{ customdata }] }) => {
    if (customdata !== undefined) location.hash = formatAddress("patient", { id: cohort.ids[customdata] });
  });
}

const observer = new IntersectionObserver((entries) => {
  for (const { target } of entries.filter((entry) => entry.isIntersecting)) {
    observer.unobserve(target);
    drawFigure(target);
  }
}, { rootMargin: "200px" });

/** Draw `chart` in `figure` once that is visible. `stem` names its saved files. */
export function attachChart(figure, chart, stem) {
  pendingCharts.set(figure, { chart, stem });
  observer.observe(figure);
  return figure;
}

/** Replace the figures in `container`, and release the listeners of the earlier ones. */
export function replaceFigures(container, charts, stem) {
  container.querySelectorAll("figure").forEach((figure) => observer.unobserve(figure));
  container.querySelectorAll(".js-plotly-plot").forEach((plot) => Plotly.purge(plot));
  setChildren(container, charts.map((chart, index) => attachChart(createElement("figure"), chart, `${stem}-${index + 1}`)));
}
