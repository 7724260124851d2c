// The reader's choice, which lives in the address, and what it leaves of a table or a figure.
// As in choice.py, it only hides: no number is computed here.

const report = JSON.parse(document.getElementById("report").textContent);
const FILTERS = { defense: "Defenses", attack: "Attacks", eps: "ε" };
let choice, dataset;

function readChoice() {
  const address = new URLSearchParams(location.hash.slice(1));
  const empty = { key: "", defense: [], attack: [], eps: [], ranking: [] };
  dataset = report.datasets.find((d) => d.key === address.get("dataset")) ?? report.datasets[0] ?? empty;
  choice = { view: address.get("view"), dataset: [dataset.key], variants: address.get("variants"), sort: address.get("sort")?.split(",") ?? [] };
  for (const kind of [...Object.keys(FILTERS), "ranking"]) {
    const typed = address.get(kind)?.split(",") ?? [];
    choice[kind] = typed.filter((key) => dataset[kind].some((option) => option.key === key));
  }
}

function addressWith(changes) {
  const pairs = Object.entries({ ...choice, ...changes }).filter(([, value]) => value?.length);
  const encoded = (value) => [value].flat().map(encodeURIComponent).join(",");
  return "#" + pairs.map(([kind, value]) => `${kind}=${encoded(value)}`).join("&");
}

const isFiltered = () => Boolean(choice.variants) || Object.keys(FILTERS).some((kind) => choice[kind].length);

// Hiding variants spares one that leads a ranking.
function shownDefenses() {
  if (choice.defense.length || !choice.variants) return choice.defense;
  return dataset.defense.filter((each) => !each.variant || each.leads).map((each) => each.key);
}

const isChosen = (about = {}, by) =>
  Object.entries(about).every(([kind, keys]) => !by[kind].length || keys.some((k) => by[kind].includes(k)));

const defensesOf = (things) => things.find((each) => each.about?.defense)?.about.defense ?? [];

// Things about a defense swap places among themselves, into the order in which they were chosen.
function inChosenOrder(things, keysOf) {
  const place = (thing) => choice.defense.findIndex((key) => keysOf(thing).includes(key));
  const moving = things.filter((thing) => place(thing) >= 0).sort((a, b) => place(a) - place(b));
  return things.map((thing) => (place(thing) >= 0 ? moving.shift() : thing));
}

function chosenCell(cell, by) {
  if (!isChosen(cell.about, by)) return null;
  if (!cell.parts) return { ...cell };
  const parts = cell.parts.map((part, index) => ({ ...part, index })).filter((part) => isChosen(part.about, by));
  return parts.length ? { ...cell, lead: cell.text, parts, text: cell.text + parts.map((part) => part.text).join("; ") } : null;
}

function chosenTable(table, by) {
  const headers = table.row_headers ?? 1;
  let rows = table.rows.map((row, index) => ({ ...row, index, cells: row.cells.map((cell) => chosenCell(cell, by)) }));
  rows = rows.filter((row) => row.cells.every(Boolean));
  if (!table.ranking && !table.prose) rows = inChosenOrder(rows, (row) => defensesOf(row.cells));

  let kept = [...table.columns.keys()].filter((i) => isChosen(table.columns[i].about, by));
  if (isFiltered()) {
    rows = rows.filter((row) => kept.some((i) => i >= headers && row.cells[i].text));
    kept = kept.filter((i) => i < headers || rows.some((row) => row.cells[i].text));
  }
  kept = inChosenOrder(kept, (i) => defensesOf([table.columns[i]]));
  const columns = kept.map((i) => ({ ...table.columns[i], index: i }));
  rows = rows.map((row) => ({ ...row, cells: kept.map((i) => row.cells[i]) }));

  const lines = defensesOf(columns).length ? rows.map((row) => row.cells) : columns.map((_, i) => rows.map((row) => row.cells[i]));
  for (const line of table.ranking ? [] : lines) {
    const rivals = line.filter((cell) => cell.competes);
    const values = new Set(rivals.map((cell) => cell.value.toFixed(7)));
    for (const cell of rivals) cell.bold = values.size > 1 && +cell.value.toFixed(7) === Math.max(...values);
  }
  const isPartial = rows.length < table.rows.length || columns.length < table.columns.length;
  const marks = new Set([table, ...columns, ...rows.flatMap((row) => row.cells)].flatMap(footnotesOf));
  const plain = [isPartial && table.if_filtered, ...(table.notes ?? [])].filter(Boolean);
  const lists = (table.lists ?? []).map((cell) => chosenCell(cell, by)).filter(Boolean);
  const notes = [...new Set([...plain, ...[...marks].map((mark) => mark.note)])];
  return rows.length ? { ...table, headers, columns, rows, notes, lists, isPartial } : null;
}

function chosenFigure(figure, by) {
  const keep = (panel) => {
    if (!panel.curves) return [panel];
    const curves = panel.curves.filter((curve) => isChosen(curve.about, by)).flatMap((curve) => chosenPoints(curve, by));
    return curves.length ? [{ ...panel, curves: inChosenOrder(curves, (curve) => defensesOf([curve])) }] : [];
  };
  const kept = figure.panels.filter((panel) => isChosen(panel.about, by)).flatMap(keep);
  const panels = inChosenOrder(kept, (panel) => defensesOf([panel]));
  const marks = new Set([figure, ...panels.flatMap((panel) => panel.curves ?? panel)].flatMap(footnotesOf));
  const notes = [...new Set([...(figure.notes ?? []), ...[...marks].map((mark) => mark.note)])];
  const size = (some) => some.flatMap((panel) => panel.curves?.flatMap((curve) => curve.x) ?? panel).length;
  return panels.length ? { ...figure, panels, notes, isPartial: size(panels) < size(figure.panels) } : null;
}

function chosenPoints(curve, by) {
  if (!curve.budgets) return [curve];
  const stays = (_, i) => !curve.budgets[i] || isChosen({ eps: [curve.budgets[i]] }, by);
  const parts = ["x", "y", "intervals", "evidence"].map((part) => [part, curve[part]?.filter(stays)]);
  return curve.x.filter(stays).length > 1 ? [{ ...curve, ...Object.fromEntries(parts) }] : [];
}

// A section shows one ranking at a time: the chosen one, or else the first that has anything.
function chosenSection(section) {
  const keep = (item, by) => isChosen(item.about, by) && (item.rows ? chosenTable : chosenFigure)(item, by);
  const filter = { ...choice, defense: shownDefenses() };
  const tables = section.items.filter((item) => item.ranking && keep(item, { ...filter, ranking: [] }));
  const rankings = tables.map((table) => table.about.ranking[0]);
  const ranking = rankings.find((key) => choice.ranking.includes(key)) ?? rankings[0];
  const by = { ...filter, ranking: ranking ? [ranking] : [] };
  const isBlank = !ranking && section.items.some((item) => item.ranking);
  const items = isBlank ? [] : section.items.map((item) => keep(item, by)).filter(Boolean);
  const isElsewhere = section.items.length && !items.length && !section.otherwise;
  const messages = new Set(isElsewhere ? [] : [...(section.messages ?? []), !items.length && section.otherwise]);
  return { ...section, rankings, ranking, items, messages: [...messages].filter(Boolean) };
}

const footnotesOf = (thing) => (thing.footnotes ?? []).map((number) => report.footnotes[number]);
const signsOf = (thing) => [...new Set(footnotesOf(thing).map((mark) => mark.sign))].join("");
const nameOf = (cell) => (cell.text ?? "") + (cell.detail ? ` (${cell.detail})` : "");
