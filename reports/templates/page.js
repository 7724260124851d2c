"use strict";

// Numbers sort from high to low first, and texts from A to Z. A third click restores the order.
for (const table of document.querySelectorAll("table.sortable")) {
  const body = table.tBodies[0];
  const original = [...body.rows];
  const headers = [...table.tHead.rows[0].cells];
  const collator = new Intl.Collator("en", { numeric: true });
  headers.forEach((header, column) => {
    const numeric = header.classList.contains("number");
    const turns = numeric ? ["descending", "ascending"] : ["ascending", "descending"];
    const key = (row) => {
      const cell = row.cells[column];
      return numeric ? parseFloat(cell.dataset.value) : cell.textContent.trim();
    };
    const empty = (row) => key(row) === "" || Number.isNaN(key(row));
    const compare = (a, b) => (numeric ? key(a) - key(b) : collator.compare(key(a), key(b)));
    header.addEventListener("click", () => {
      const order = turns[turns.indexOf(header.getAttribute("aria-sort")) + 1];
      for (const other of headers) other.removeAttribute("aria-sort");
      table.classList.toggle("sorted", Boolean(order));
      if (!order) return body.append(...original);
      header.setAttribute("aria-sort", order);
      const sign = order === "ascending" ? 1 : -1;
      const filled = original.filter((row) => !empty(row)).sort((a, b) => sign * compare(a, b));
      body.append(...filled, ...original.filter(empty));
    });
  });
}

// A number links to its record, which may lie in a folded table.
function unfoldTarget() {
  const target = document.getElementById(location.hash.slice(1));
  const fold = target?.closest("details");
  if (fold) {
    fold.open = true;
    target.scrollIntoView({ block: "center" });
  }
}
addEventListener("hashchange", unfoldTarget);
unfoldTarget();

addEventListener("beforeprint", () => {
  for (const fold of document.querySelectorAll("details:not(.screen)")) fold.open = true;
});
