// A table as it is shown, filtered and sorted, in the formats of the files beside the page.

const capital = (text) => text[0].toUpperCase() + text.slice(1);
const titleOf = (table) => table.caption + footnotesOf(table).map((mark) => ` ${mark.sign}\u00a0${capital(mark.name)}.`).join("");
const tailOf = (cell) => (cell.spread ?? "") + (cell.detail ? ` (${cell.detail})` : "");

function csvOf(table) {
  const rounded = (value) => (value == null ? "" : +value.toFixed(6));
  const fields = table.columns.flatMap((heading, i) => {
    const cells = table.rows.map((row) => row.cells[i]);
    const field = (suffix, read) => ({ name: nameOf(heading) + suffix, read: (row) => read(row.cells[i]) });
    if (cells.every((cell) => cell.interval && cell.value == null)) {
      return [" from", " to"].map((suffix, side) => field(suffix, (cell) => rounded(cell.interval[side])));
    }
    return [
      field("", (cell) => (cell.number ? rounded(cell.value) : nameOf(cell))),
      cells.some((cell) => cell.spread) && field(" standard error", (cell) => rounded(cell.error)),
      cells.some((cell) => cell.number && cell.detail) && field(" remark", (cell) => cell.detail ?? ""),
    ].filter(Boolean);
  });
  const caveats = (row) => [
    ...footnotesOf(table).map((mark) => mark.name),
    ...table.columns.flatMap((heading, i) => [heading, row.cells[i]].flatMap(footnotesOf).map((mark) => `${mark.name} in ${nameOf(heading)}`)),
  ];
  const quoted = (value) => {
    if (typeof value !== "string") return value;
    const inert = value.replace(/^[=+\-@]/, "'$&"); // A spreadsheet would run it as a formula.
    return /[",]/.test(inert) ? `"${inert.replaceAll('"', '""')}"` : inert;
  };
  const lines = table.rows.map((row) => [...fields.map((field) => field.read(row)), caveats(row).join("; ")]);
  return [[...fields.map((field) => field.name), "Caveats"], ...lines].map((line) => line.map(quoted) + "\n").join("");
}

function markdownOf(table) {
  const escape = (text = "") => text.replace(/[\\`*_[\]<>&|~$]/g, "\\$&");
  const shown = (cell) => (cell.bold ? `**${escape(cell.text)}**` : escape(cell.text)) + escape(tailOf(cell) + signsOf(cell));
  const sides = table.columns.map((_, i) => (isNumeric(table, i) ? "--:" : ":--"));
  const lines = [table.columns.map(shown), sides, ...table.rows.map((row) => row.cells.map(shown))];
  const grid = lines.map((line) => `| ${line.join(" | ")} |`).join("\n");
  return [escape(titleOf(table)), grid, ...table.notes.map((note) => escape(note))].join("\n\n") + "\n";
}

function latexOf(table) {
  const escape = (text = "") => [...text].map((c) => report.latex.escapes[c] ?? c).join("").replace(/([-',])(?=\1)/g, "$1{}");
  const shown = (cell) =>
    (cell.bold ? `\\textbf{${escape(cell.text)}}` : escape(cell.text)) +
    escape(tailOf(cell)) +
    (signsOf(cell) && `\\textsuperscript{${escape(signsOf(cell))}}`);
  const side = (i) => (isNumeric(table, i) ? "r" : table.prose && i ? `p{${(0.75 / (table.columns.length - 1)).toFixed(2)}\\linewidth}` : "l");
  const float = (part, rows, first) => {
    const indented = part.find((i) => side(i) === "l");
    const line = (row) => part.map((i) => (row.indented && i === indented ? "\\quad " : "") + shown(row.cells[i])).join(" & ") + " \\\\";
    const caption = first
      ? `\\caption{${escape(titleOf(table))}}\\label{tab:${table.name}}`
      : `\\addtocounter{table}{-1}\\caption[]{${escape(titleOf(table))} (Continued.)}`;
    return [
      "\\begin{table}", "\\centering\\small\\setlength{\\tabcolsep}{5pt}", caption, "\\sbox0{%",
      `\\begin{tabular}{@{}${part.map(side).join("")}@{}}`, "\\toprule", line({ cells: table.columns }), "\\midrule",
      ...rows.map((row, n) => (n && row.rule_above ? "\\midrule\n" : "") + line(row)),
      "\\bottomrule", "\\end{tabular}%", "}%", report.latex.shrink, "\\usebox0",
      `\\par\\smallskip${report.latex.notes} ${escape(table.notes.join(" "))}}`, "\\end{table}", "",
    ].join("\n");
  };
  const ROWS = 40;
  const pages = table.rows.filter((_, n) => n % ROWS === 0).map((_, n) => table.rows.slice(n * ROWS, (n + 1) * ROWS));
  const floats = partsOf(table, 110).flatMap((part, p) => pages.map((rows, n) => float(part, rows, p + n === 0)));
  return ["% Needs \\usepackage{booktabs,graphicx}.", ...floats].join("\n");
}

function exportsOf(item) {
  const download = (suffix, write) => () => {
    const href = URL.createObjectURL(new Blob([write({ ...item, rows: sortedRows(item) })]));
    make("a", { href, download: `${item.name}.${suffix}` }).click();
  };
  let links;
  if (item.rows) {
    links = [button("LaTeX", download("tex", latexOf)), button("Markdown", download("md", markdownOf)), button("CSV", download("csv", csvOf))];
  } else if (isFiltered()) {
    links = button("PDF", () => showDialog("This choice as files", paperView()));
  } else {
    const pdfs = item.pdfs.map((href, n) => make("a", { href }, n ? `PDF ${n + 1}` : "PDF"));
    links = [pdfs, make("a", { href: `${item.name}.tex` }, "LaTeX")];
  }
  return oneStop(make("p", { class: "files" }, links));
}

function paperView() {
  const quoted = (word) => (/^[\w,./:+-]+$/.test(word) ? word : `'${word.replaceAll("'", `'"'"'`)}'`);
  const by = { ...choice, defense: shownDefenses() };
  const chosen = ["dataset", ...Object.keys(FILTERS)].filter((kind) => by[kind].join());
  const models = dataset.defense.filter(({ key }) => isChosen({ defense: [key] }, by));
  const flags = chosen.map((kind) => `--${kind} ${quoted(by[kind].join())}`);
  return [
    make("p", {}, "This command writes what is chosen above, in that order, as LaTeX tables and PDF figures. For one table, use the links under it."),
    commandView([report.command, ...flags, "--to paper"].join(" ")),
    make("p", {}, "In your paper, load ", make("code", {}, "booktabs"), " and ", make("code", {}, "graphicx"), ", copy the files beside it, and ", make("code", {}, "\\input"), " one by its name."),
    oneStop(make("p", { class: "files" }, "The whole report: ", report.files.map((href) => make("a", { href }, href)))),
    make("h3", {}, "One page for a reviewer"),
    make("p", {}, "Each of these files sums up one model, needs no other file, and prints on one page."),
    oneStop(make("p", { class: "files" }, models.map(({ name, summary }) => make("a", { href: summary }, name)))),
  ];
}
