// The data that the page was rendered with. `embedded` is null unless the page is a report.
export const { cohort, embedded, colours, categories } = JSON.parse(document.getElementById("page-data").textContent);

export const findColumn = (key) => cohort.columns.find((column) => column.key === key);
