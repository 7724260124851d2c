// The reader's choice, which lives in the address, and what it leaves of a table or a figure.

const report = JSON.parse(document.getElementById("report").textContent);
const FILTERS = { defense: "Defenses", attack: "Attacks", eps: "ε" };
let choice, dataset;

function readChoice() {
  const address = new URLSearchParams(location.hash.slice(1));
  const empty = { key: "", defense: [], attack: [], eps: [], ranking: [] };
  dataset = report.datasets.find((d) => d.key === address.get("dataset")) ?? report.datasets[0] ?? empty;
  choice = { view: address.get("view"), dataset: [dataset.key] };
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

const isFiltered = () => Object.keys(FILTERS).some((kind) => choice[kind].length);

const isChosen = (about = {}, by = choice) =>
  Object.entries(about).every(([kind, keys]) => !by[kind].length || keys.some((k) => by[kind].includes(k)));

const defenseOf = (cells) => cells.find((cell) => cell.about?.defense)?.about.defense[0];

// Those that have a defense swap places among themselves, into the order in which they were chosen.
function inChosenOrder(things, keyOf) {
  const place = (thing) => choice.defense.indexOf(keyOf(thing));
  const moving = things.filter((thing) => place(thing) >= 0).sort((a, b) => place(a) - place(b));
  return things.map((thing) => (place(thing) >= 0 ? moving.shift() : thing));
}

function chosenTable(table, by) {
  const headers = table.row_headers ?? 1;
  const isFilled = (cell) => cell.text || cell.interval;
  let rows = table.rows.filter((row) => row.cells.every((cell) => isChosen(cell.about, by)));
  rows = rows.map((row) => ({ ...row, cells: row.cells.map((cell) => ({ ...cell })) }));
  let verdict = "";
  if (table.ranking) [rows, verdict] = ranked(table, rows);
  else if (!table.prose) rows = inChosenOrder(rows, (row) => defenseOf(row.cells));

  let kept = [...table.columns.keys()].filter((i) => isChosen(table.columns[i].about, by));
  if (isFiltered()) {
    rows = rows.filter((row) => kept.some((i) => i >= headers && isFilled(row.cells[i])));
    kept = kept.filter((i) => i < headers || rows.some((row) => isFilled(row.cells[i])));
  }
  kept = inChosenOrder(kept, (i) => defenseOf([table.columns[i]]));
  const columns = kept.map((i) => table.columns[i]);
  rows = rows.map((row) => ({ ...row, cells: kept.map((i) => row.cells[i]) }));

  const byColumn = columns.map((_, i) => rows.map((row) => row.cells[i]));
  for (const line of defenseOf(columns) ? rows.map((row) => row.cells) : byColumn) {
    const rivals = line.filter((cell) => cell.competes);
    const values = new Set(rivals.map((cell) => cell.value.toFixed(7)));
    for (const cell of rivals) cell.bold = values.size > 1 && +cell.value.toFixed(7) === Math.max(...values);
  }
  const cells = [...columns, ...rows.flatMap((row) => row.cells)];
  const marks = new Set([table, ...cells].flatMap(footnotesOf));
  const notes = [...new Set([...(table.notes ?? []), ...[...marks].map((mark) => mark.note)])];
  return rows.length ? { ...table, headers, columns, rows, notes, verdict } : null;
}

// Ranks, gaps and the sentence depend on who is shown; `Ranking` in table.py has their parts.
function ranked(table, rows) {
  const { scores, names, parents, leads, gaps } = table.ranking;
  const shown = new Map(rows.map((row) => [defenseOf(row.cells), row]));
  const valid = Object.keys(scores).filter((key) => shown.has(key)).sort((a, b) => scores[b] - scores[a]);
  const heads = valid.filter((key) => !valid.includes(parents[key]));
  const variantsOf = (head) => [...shown.keys()].filter((key) => parents[key] === head);
  const order = new Set([...heads.flatMap((head) => [head, ...variantsOf(head)]), ...shown.keys()]);
  const [first, top] = [heads[0], valid[0]];
  const gapColumn = table.columns.findIndex((cell) => cell.text === "Gap to first");
  const worstCase = (key) => shown.get(key).cells[2].evidence;

  for (const [key, row] of shown) {
    const rank = heads.findIndex((head) => scores[head] === scores[key]) + 1;
    row.cells[0] = heads.includes(key) ? { text: `${rank}`, value: rank, number: true } : {};
    row.indented = valid.includes(key) && !heads.includes(key);
    const gap = gaps[first]?.[key];
    if (gapColumn < 0) continue;
    row.cells[gapColumn] = gap ? { ...gap.cell } : {};
    if (gap) {
      const [records, values] = ["records", "values"].map((part) => [key, first].flatMap((k) => worstCase(k)[part]));
      row.cells[gapColumn].evidence = { records, values, note: `${names[key]} minus ${names[first]}.` };
    }
  }
  const against = (key) => {
    const { cell, sentence } = gaps[first][key];
    const words = { name: names[key], points: cell.text.replace("−", ""), remark: cell.detail };
    return sentence.replace(/{(\w+)}/g, (_, word) => words[word]);
  };
  const rivals = [...heads.slice(1, 2), ...(scores[top] > scores[first] ? [top] : [])];
  return [[...order].map((key) => shown.get(key)), first ? [leads[first], ...rivals.map(against)].join(" ") : ""];
}

function chosenFigure(figure, by) {
  const keep = (panel) => {
    if (!panel.curves) return [panel];
    const curves = panel.curves.filter((curve) => isChosen(curve.about, by)).flatMap(chosenPoints);
    return curves.length ? [{ ...panel, curves: inChosenOrder(curves, (curve) => defenseOf([curve])) }] : [];
  };
  const kept = figure.panels.filter((panel) => isChosen(panel.about, by)).flatMap(keep);
  const panels = inChosenOrder(kept, (panel) => defenseOf([panel]));
  const marks = new Set([figure, ...panels.flatMap((panel) => panel.curves ?? panel)].flatMap(footnotesOf));
  const notes = [...new Set([...(figure.notes ?? []), ...[...marks].map((mark) => mark.note)])];
  return panels.length ? { ...figure, panels, notes } : null;
}

function chosenPoints(curve) {
  if (!curve.budgets) return [curve];
  const stays = (_, i) => !curve.budgets[i] || isChosen({ eps: [curve.budgets[i]] });
  const parts = ["x", "y", "intervals", "evidence"].map((part) => [part, curve[part]?.filter(stays)]);
  return curve.x.filter(stays).length > 1 ? [{ ...curve, ...Object.fromEntries(parts) }] : [];
}

// A section shows one ranking at a time: the chosen one, or else the first that has anything.
function chosenSection(section) {
  const keep = (item, by) => isChosen(item.about, by) && (item.rows ? chosenTable : chosenFigure)(item, by);
  const tables = section.items.filter((item) => item.ranking && keep(item, { ...choice, ranking: [] }));
  const rankings = tables.map((table) => table.about.ranking[0]);
  const ranking = rankings.find((key) => choice.ranking.includes(key)) ?? rankings[0];
  const by = { ...choice, ranking: ranking ? [ranking] : [] };
  const isBlank = !ranking && section.items.some((item) => item.ranking);
  const items = isBlank ? [] : section.items.map((item) => keep(item, by)).filter(Boolean);
  const isElsewhere = section.items.length && !items.length && !section.otherwise;
  const messages = new Set(isElsewhere ? [] : [...(section.messages ?? []), !items.length && section.otherwise]);
  return { ...section, rankings, ranking, items, messages: [...messages].filter(Boolean) };
}

const footnotesOf = (thing) => (thing.footnotes ?? []).map((number) => report.footnotes[number]);
const signsOf = (thing) => [...new Set(footnotesOf(thing).map((mark) => mark.sign))].join("");
const nameOf = (cell) => (cell.text ?? "") + (cell.detail ? ` (${cell.detail})` : "");
