// Sorting and CSV download, for every table.

// "1,234", "+4.5%", "148±1.2" and "13.3 at 64" all sort by their first number.
function leadingNumber(cell) {
  return Number.parseFloat(cell.textContent.replaceAll(",", ""));
}

function sortRows(table) {
  const header = table.querySelector("th[aria-sort]");
  if (!header) return;
  const direction = header.getAttribute("aria-sort") === "ascending" ? 1 : -1;
  const order = (a, b) => {
    if (!header.classList.contains("number")) return direction * a.textContent.localeCompare(b.textContent, "en", { numeric: true });
    const [x, y] = [leadingNumber(a), leadingNumber(b)];
    return Number.isNaN(x) - Number.isNaN(y) || direction * (x - y) || 0;
  };
  const rows = [...table.tBodies[0].rows];
  table.tBodies[0].append(...rows.sort((a, b) => order(a.cells[header.cellIndex], b.cells[header.cellIndex])));
}

function csvCell(cell) {
  const text = cell.textContent;
  const figure = cell.matches("td.number") && text.match(/^([+-]?[\d,.]+)(%|±[\d,.]+)?$/);
  if (figure) return figure[1].replaceAll(",", "").replace("+", "") + (figure[2] === "%" ? "%" : "");
  // A spreadsheet would run text that starts like a formula.
  return `"${(/^\s*[=+\-@]/.test(text) ? `'${text}` : text).replaceAll('"', '""')}"`;
}

function download(table) {
  const lines = [...table.rows].filter((row) => !row.hidden).map((row) => `${[...row.cells].map(csvCell).join(",")}\r\n`);
  const link = document.createElement("a");
  link.href = URL.createObjectURL(new Blob(["\ufeff", ...lines], { type: "text/csv" }));
  link.download = `${table.dataset.name}.csv`;
  link.click();
  setTimeout(() => URL.revokeObjectURL(link.href), 60_000);
}

function enableTables() {
  for (const table of document.querySelectorAll("table[data-name]")) {
    table.tHead.addEventListener("click", ({ target }) => {
      const header = target.closest("th");
      if (!header) return;
      const next = header.getAttribute("aria-sort") === "ascending" ? "descending" : "ascending";
      for (const other of header.parentElement.cells) other.removeAttribute("aria-sort");
      header.setAttribute("aria-sort", next);
      sortRows(table);
    });
    table.parentElement.nextElementSibling.addEventListener("click", () => download(table));
  }
}
