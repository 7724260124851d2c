// Downloads of what is shown. Python wrote every cell (fragments.py); here they are only joined.

function fileOf(table, suffix) {
  const [format, written] = [report.formats[suffix], table.written[suffix]];
  const fill = (template, fields) => template.replace(/@(\w+)@/g, (_, name) => fields[name]);
  const cellOf = (row, i) => {
    const [cell, text] = [row.cells[i], written.cells[row.index][table.columns[i].index]];
    if (cell.parts) return text.around.join(cell.parts.map((part) => text.parts[part.index]).join("; "));
    return Array.isArray(text) ? text[+!!cell.bold] : text;
  };
  const line = (texts, last) => format.line[0] + [...texts, ...(suffix === "csv" ? [last] : [])].join(format.line[1]) + format.line[2];
  const caveats = (row) => {
    const ofCells = table.columns.flatMap((head, i) => [head, row.cells[i]].flatMap(footnotesOf).map((mark) => `${mark.name} in ${nameOf(head)}`));
    return `"${[...footnotesOf(table).map((mark) => mark.name), ...ofCells].join("; ").replaceAll('"', '""').replace(/^[=+\-@]/, "'$&")}"`;
  };
  const escaped = (text) => written.texts?.[text] ?? text;
  const lists = table.lists.map((list) => `${escaped(list.lead)}${list.parts.map((part) => escaped(part.text)).join("; ")}.`);
  const notes = [...table.notes.map(escaped), ...lists].join(format.betweenNotes);

  const of = (list, i) => list?.[table.columns[i].index];
  const [all, widthOf] = [[...table.columns.keys()], (i) => of(written.widths, i)];
  const pages = [{ rows: [], lines: 0 }];
  for (const row of sortedRows(table)) {
    const lines = written.heights?.[row.index];
    if (pages.at(-1).lines && pages.at(-1).lines + lines > format.mostLines) pages.push({ rows: [], lines: 0 });
    pages.at(-1).rows.push(row);
    pages.at(-1).lines += lines;
  }
  const parts = written.widths ? partsOf(table, format.pageWidth, widthOf) : [all];
  const floats = parts.flatMap((part) => pages.map(({ rows }) => ({ part, rows })));
  const float = ({ part, rows }, n) =>
    fill(format.template, {
      title: written.title,
      caption: fill(format.captions?.[+(n > 0)] ?? "", { title: written.title, name: table.name }),
      star: all.reduce((sum, i) => sum + widthOf(i), 0) > format.columnWidth ? "*" : "",
      spec: part.map((i) => of(written.specs, i)).join(""),
      head: written.heads.map((head) => line(part.map((i) => of(head, i)), "Caveats")).join("\n"),
      body: rows.map((row, r) => ((r && row.rule_above && format.rule) || "") + line(part.map((i) => cellOf(row, i)), caveats(row))).join("\n"),
      notes: n === floats.length - 1 ? notes : "",
    });
  return (format.first ?? "") + floats.map(float).join("\n");
}

// The figure's panels as one picture, with the styles that the page gives them.
function svgOf(element) {
  const KEPT = ["fill", "stroke", "stroke-width", "stroke-dasharray", "paint-order", "font-size", "font-family"];
  const whole = element.querySelector(".panels").getBoundingClientRect();
  const panel = (svg) => {
    const [copy, { x, y, width, height }] = [svg.cloneNode(true), svg.getBoundingClientRect()];
    const styles = [...svg.querySelectorAll("*")].map((each) => getComputedStyle(each));
    copy.querySelectorAll("*").forEach((each, n) => KEPT.forEach((name) => each.style.setProperty(name, styles[n].getPropertyValue(name))));
    Object.entries({ x: x - whole.x, y: y - whole.y, width, height, overflow: "visible" }).forEach(([name, value]) => copy.setAttribute(name, value));
    const title = svg.closest(".panels > div").querySelector("p").textContent;
    return [make("svg:text", { x: x - whole.x + width / 2, y: y - whole.y - 4, "text-anchor": "middle", "font-size": 11 }, title), copy];
  };
  const { color, backgroundColor, fontFamily } = getComputedStyle(document.body);
  const style = `fill:${color};background:${backgroundColor};font-family:${fontFamily}`;
  const panels = [...element.querySelectorAll(".panels svg")].map(panel);
  return new XMLSerializer().serializeToString(make("svg:svg", { viewBox: `0 0 ${whole.width} ${whole.height}`, style }, panels));
}

function exportsOf(item) {
  const download = (label, suffix, write) =>
    button(label, ({ target }) => {
      const href = URL.createObjectURL(new Blob([write(target.closest("figure, details"))]));
      make("a", { href, download: `${item.name}.${suffix}` }).click();
    });
  let links;
  if (item.rows) {
    links = Object.entries(report.formats).map(([suffix, { label }]) => download(label, suffix, () => fileOf(item, suffix)));
  } else {
    // The PDF beside the page has all of the figure. Only the command can draw a part of it.
    const files = [...item.pdfs.map((href, n) => make("a", { href }, n ? `PDF ${n + 1}` : "PDF")), make("a", { href: `${item.name}.tex` }, "LaTeX")];
    const command = button("PDF of this choice…", () => showDialog("This choice as files", paperView()));
    links = [!item.panels[0].pictures && download("SVG", "svg", svgOf), item.isPartial ? command : files];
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
    make("p", {}, "In your paper, load ", make("code", {}, "graphicx"), " and, for finer rules, ", make("code", {}, "booktabs"), ". Copy the files beside it, and ", make("code", {}, "\\input"), " one by its name."),
    oneStop(make("p", { class: "files" }, "The whole report, unfiltered: ", report.files.map((href) => make("a", { href }, href)))),
    make("h3", {}, "One page for a reviewer"),
    make("p", {}, "Each of these files sums up one model, needs no other file, and prints on one page."),
    oneStop(make("p", { class: "files" }, models.map(({ name, summary }) => make("a", { href: summary }, name)))),
  ];
}
