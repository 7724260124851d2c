// Tables, and the evidence behind their numbers.

const SVG = "http://www.w3.org/2000/svg";

// Text is always set as text. `on…` attributes are listeners, and `svg:` makes a drawing's element.
function make(tag, attributes = {}, ...children) {
  const element = tag.startsWith("svg:") ? document.createElementNS(SVG, tag.slice(4)) : document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else if (value || value === 0) element.setAttribute(name, value === true ? "" : value);
  }
  element.append(...children.flat(Infinity).filter(Boolean));
  return element;
}

const keepingCounts = (text) => text.replace(/(\d) (?=epochs?\b|members?\b)/g, "$1\u00a0");

// A line may end at a space, but not at the hyphen of a name or a flag.
const unbroken = (text = "") =>
  text.split(/( )/).map((word) => (word.includes("-") && word.length < 20 ? make("span", { class: "word" }, word) : word));

const classes = (flags) => Object.keys(flags).filter((name) => flags[name]).join(" ");
const button = (label, onclick, more) => make("button", { type: "button", onclick, ...more }, label);

// A group is one stop for Tab, and the arrow keys move within it.
function oneStop(group) {
  const stops = [...group.querySelectorAll("a, button")];
  const restOn = (stop) => stops.forEach((each) => (each.tabIndex = each === stop ? 0 : -1));
  restOn(stops.find((stop) => stop.ariaCurrent) ?? stops[0]);
  group.addEventListener("focusin", ({ target }) => stops.includes(target) && restOn(target));
  group.onkeydown = (event) => {
    const step = { ArrowLeft: -1, ArrowUp: -1, ArrowRight: 1, ArrowDown: 1 }[event.key];
    if (!step || event.altKey) return;
    const column = (stop) => stop.closest("td, th")?.cellIndex;
    const line = /Up|Down/.test(event.key) ? stops.filter((s) => column(s) === column(event.target)) : stops;
    const next = line[line.indexOf(event.target) + step] ?? event.target;
    next.focus();
    event.preventDefault();
  };
  return group;
}

const isNumeric = (table, i) => table.rows.some(({ cells }) => cells[i].value != null || cells[i].interval);

// The address holds each sorted table as `name:column:turn`. The third turn is the table's own order.
function sortingOf(table) {
  const [, index, turn] = choice.sort.find((each) => each.startsWith(`${table.name}:`))?.split(":") ?? [];
  return { i: table.columns.findIndex((cell) => cell.index === +index), turn: +turn };
}

function sortBy(table, column) {
  const before = sortingOf(table);
  const turn = before.i === column ? (before.turn + 1) % 3 : 1;
  const others = choice.sort.filter((each) => !each.startsWith(`${table.name}:`));
  choose({ sort: turn ? [...others, `${table.name}:${table.columns[column].index}:${turn}`] : others });
}

// Numbers sort from high to low first, and texts from A to Z. Empty cells stay last.
function sortedRows(table) {
  const { i, turn } = sortingOf(table);
  if (i < 0) return table.rows;
  const numeric = isNumeric(table, i);
  const key = ({ cells }) => (numeric ? (cells[i].value ?? cells[i].interval?.[0]) : nameOf(cells[i]) || undefined);
  const compare = (a, b) => (numeric ? key(b) - key(a) : key(a).localeCompare(key(b), "en", { numeric: true }));
  const filled = table.rows.filter((row) => key(row) != null).sort((a, b) => (turn === 1 ? 1 : -1) * compare(a, b));
  const rows = [...filled, ...table.rows.filter((row) => key(row) == null)];
  return rows.map((row) => ({ ...row, rule_above: false, indented: false }));
}

function charactersOf(table, i) {
  const words = nameOf(table.columns[i]).split(/[ +]/).map((word) => Math.min(word.length + 3, 22));
  const texts = table.rows.map(({ cells }) => (cells[i].text ?? "").length + 0.8 * (cells[i].spread ?? "").length + signsOf(cells[i]).length);
  const details = table.rows.map(({ cells }) => 0.8 * (cells[i].detail ?? "").length);
  return 3 + Math.min(Math.max(...words, ...texts, ...details), 28);
}

// Even parts that each fit the room, and each repeat the row headers.
function partsOf(table, room, needs) {
  const indices = [...table.columns.keys()];
  const [headers, rest] = [indices.slice(0, table.headers), indices.slice(table.headers)];
  const sum = (some) => some.reduce((total, i) => total + needs(i), 0);
  for (let count = 1; ; count++) {
    const size = Math.ceil(rest.length / count);
    const parts = rest.filter((_, n) => n % size === 0).map((_, n) => [...headers, ...rest.slice(n * size, (n + 1) * size)]);
    if (size <= 1 || table.prose || parts.every((part) => sum(part) <= room)) return parts;
  }
}

function tableView(table, layout) {
  const parts = partsOf(table, layout.narrow || table.ranking ? Infinity : layout.characters, (i) => charactersOf(table, i));
  return make("div", { class: "grids" }, parts.map((part) => grid(table, part, layout)));
}

function grid(table, part, layout) {
  // A phone has room for one column of names, which stays in place as the numbers scroll.
  const merged = layout.narrow && !table.prose ? part.slice(0, table.headers) : [];
  const named = merged.find((i) => !isNumeric(table, i)) ?? merged[0];
  const indices = part.filter((i) => i === named || !merged.includes(i));
  const numeric = table.columns.map((_, i) => isNumeric(table, i));
  const longest = (texts) => texts.reduce((a, b) => (b.length > a.length ? b : a), "");
  const rooms = table.columns.map((_, i) => ({
    signs: longest(table.rows.map(({ cells }) => (cells[i].detail ? "" : signsOf(cells[i])))).length,
    spread: longest(table.rows.map(({ cells }) => cells[i].spread ?? "")),
  }));
  const isSplit = part.length < table.columns.length;
  const rows = sortedRows(table).filter((row) => !isSplit || part.slice(table.headers).some((i) => row.cells[i].text));

  const heading = (i) => {
    const cell = table.columns[i];
    const { i: sorted, turn } = sortingOf(table);
    const order = sorted === i && ((turn === 1) === numeric[i] ? "descending" : "ascending");
    const label = table.prose ? content(cell) : button(content(cell), () => sortBy(table, i));
    return make("th", { scope: "col", class: classes({ number: numeric[i] }), "aria-sort": order }, label);
  };
  const body = (row, i) => {
    const cell = row.cells[i];
    const attributes = { class: classes({ number: numeric[i], name: i < table.headers && !numeric[i] }) };
    if (i >= table.headers) {
      const title = [...row.cells.slice(0, table.headers).filter((each) => !each.number), table.columns[i]];
      const open = () => showEvidence(title.map(nameOf).filter(Boolean).join(" · "), cell);
      return make("td", { ...attributes, "data-name": table.columns[i].text }, content(cell, open, rooms[i]));
    }
    const others = i === named ? merged.filter((j) => j !== i && row.cells[j].text) : [];
    const detail = others.map((j) => `${table.columns[j].text} ${row.cells[j].text}`).join(", ");
    return make("th", { ...attributes, scope: "row" }, content(cell), detail && make("small", { class: "detail" }, detail));
  };
  const line = (row) => {
    const kinds = classes({ headline: row.headline, ruled: row.rule_above, indented: row.indented });
    return make("tr", { class: kinds, "data-series": defensesOf(row.cells)[0] }, indices.map((i) => body(row, i)));
  };
  const whole = make(
    "table",
    { class: table.prose ? "prose" : "numbers", "aria-label": table.caption },
    make("thead", {}, make("tr", {}, indices.map(heading))),
    make("tbody", {}, rows.map(line)),
  );
  return oneStop(make("div", { class: "scroll" }, whole));
}

// `room` keeps the digits in line where other numbers of the column have more after them.
function content(cell, open, room = {}) {
  const main = cell.bold ? [make("b", {}, cell.text)] : cell.italic ? [make("em", {}, cell.text)] : unbroken(cell.text);
  const names = footnotesOf(cell).map((mark) => mark.name).join(", ");
  const signs = (names || (room.signs && cell.number)) && make("sup", { title: names, style: `min-width:${room.signs ?? 0}ch` }, signsOf(cell));
  if (cell.style) main.unshift(make("span", { class: "word" }, swatch(cell.style), main[0].length > 19 ? "" : main.shift()));
  return [
    cell.evidence && open ? button(main, open, { class: "evidence" }) : main,
    cell.spread && make("small", {}, cell.spread),
    !cell.detail && signs,
    room.spread && cell.number && !cell.spread && make("small", { "data-room": room.spread }),
    cell.detail && make("small", { class: classes({ detail: true, short: cell.detail.length < 24 }) }, " " + cell.detail.replaceAll("+", "+\u200b"), names && signs),
  ];
}

function showDialog(title, ...children) {
  const dialog = document.querySelector("dialog");
  const top = make("header", {}, make("h2", { id: "dialog-title" }, title), button("Close", () => dialog.close()));
  dialog.replaceChildren(make("div", {}, top, children));
  dialog.onclick = (event) => event.target === dialog && dialog.close();
  dialog.showModal();
}

function commandView(command) {
  const code = make("code", {}, unbroken(command));
  const copy = async ({ target }) => {
    getSelection().selectAllChildren(code);
    // The clipboard is closed to a page that was served without TLS.
    await (navigator.clipboard?.writeText(command) ?? Promise.reject()).catch(() => document.execCommand("copy"));
    target.textContent = "Copied";
  };
  return make("div", { class: "command" }, code, button("Copy", copy));
}

function showEvidence(title, cell) {
  const { records: ids, values = [], note } = cell.evidence;
  const records = ids.map((id) => report.records[id]);
  const digits = cell.digits ?? 1;
  const summary = [
    cell.number && make("b", { class: "amount" }, cell.text + (cell.spread ?? "")),
    cell.number && !note && values.length > 1 && ` is the mean of ${values.length} seeds, with its standard error.`,
    cell.interval && ` 95% interval: ${cell.interval.map((end) => end.toFixed(1)).join("–")}.`,
    note && ` ${note}`,
  ];
  const SEEDS = / --seeds \d+(?= |$)/;
  const areSeeds = records.length > 1 && new Set(records.map((r) => r.command.replace(SEEDS, ""))).size === 1;
  const ofAll = areSeeds && records[0].command.replace(SEEDS, ` --seeds ${records.map((r) => r.seed)}`);
  const one = (record, i) =>
    make(
      "article",
      {},
      make("h3", {}, `${record.title}, seed ${record.seed}`, values[i] != null && [": ", make("span", { class: "own" }, values[i].toFixed(digits))]),
      record.warnings.map((warning) => make("p", { class: "warning" }, warning)),
      make("dl", {}, Object.entries({ ...record.facts, Record: ids[i] }).map(([name, fact]) => [make("dt", {}, name), make("dd", {}, fact)])),
      record.command && commandView(record.command),
    );
  const marks = footnotesOf(cell).map((mark) => make("p", { class: "notes" }, mark.note));
  showDialog(title, make("p", {}, summary), marks, ofAll && commandView(ofAll), records.map(one));
}
