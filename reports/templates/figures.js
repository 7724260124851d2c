// The panels of figure.py, drawn at the size that the window has for them.

const polygon = (corners, radius, turn = 0, inner = radius) => {
  const count = inner === radius ? corners : 2 * corners;
  const corner = (_, i) => {
    const [angle, length] = [2 * Math.PI * (i / count + turn), i % 2 ? inner : radius];
    return [length * Math.sin(angle), -length * Math.cos(angle)].map((x) => x.toFixed(2));
  };
  return `M${Array.from({ length: count }, corner).join("L")}Z`;
};
const MARKERS = {
  o: polygon(20, 4.3), s: polygon(4, 5.4, 1 / 8), D: polygon(4, 5.4), p: polygon(5, 5), h: polygon(6, 4.8),
  "^": polygon(3, 5.6), v: polygon(3, 5.6, 1 / 2), "<": polygon(3, 5.6, 3 / 4), ">": polygon(3, 5.6, 1 / 4),
  "*": polygon(5, 6, 0, 2.6), P: "M-1.6-5h3.2v3.4h3.4v3.2h-3.4v3.4h-3.2v-3.4h-3.4v-3.2h3.4Z",
  X: "M0-2.2l2.5-2.5 2.2 2.2-2.5 2.5 2.5 2.5-2.2 2.2-2.5-2.5-2.5 2.5-2.2-2.2 2.5-2.5-2.5-2.5 2.2-2.2Z",
};
const tint = (style) => `--light:${style.colour};--dark:${style.on_dark}`;

const marker = (style, x = 0, y = 0) =>
  make("svg:path", { d: MARKERS[style.marker], class: classes({ marker: true, hollow: style.hollow }), transform: `translate(${x} ${y})` });
const swatch = (style) =>
  make("svg:svg", { class: "swatch tinted", viewBox: "-7 -7 14 14", style: tint(style), "aria-hidden": "true" }, marker(style));
const seriesOf = (curve) => (curve.about?.defense?.length === 1 ? curve.about.defense[0] : curve.label);

// A crowded plot becomes several, as `small_multiples` in figure.py makes them.
function smallMultiples(plot) {
  const isScatter = plot.curves?.every((curve) => curve.x.length === 1);
  const most = isScatter ? report.most.points : report.most.lines;
  if (!(plot.curves?.length > most[0])) return [plot];
  return [false, true].flatMap((isVariant) => {
    const own = plot.curves.filter((curve) => !!curve.style.hollow === isVariant).sort((a, b) => b.y.at(-1) - a.y.at(-1));
    const count = Math.ceil(own.length / most[+isVariant]);
    return Array.from({ length: count }, (_, n) => ({ ...plot, curves: own.filter((_, i) => i % count === n), context: isScatter ? null : plot.curves }));
  });
}

function figureView(figure, layout) {
  const all = figure.panels.flatMap(smallMultiples);
  const across = Math.min(all.length, Math.max(1, Math.floor(layout.pixels / 380)), all.length === 4 ? 2 : 3);
  const width = all[0].small ? 186 : Math.min(Math.floor(layout.pixels / across) - (across > 1 ? 16 : 0), 720);
  const panel = (each) => {
    const [kind, view] = each.curves ? ["plot", plotView] : each.values ? ["heatmap", heatMapView] : ["mosaic", mosaicView];
    const title = make("p", {}, each.title + signsOf(each));
    return make("div", { class: classes({ [kind]: true, small: each.small }), style: each.curves && `width:${width}px` }, title, view(each, width));
  };
  const isSplit = all.length > figure.panels.length;
  return [oneStop(make("div", { class: "panels" }, all.map(panel))), isSplit && make("p", { class: "notes" }, report.splitNote)];
}

function axis(values, { zero, span = 0, percent, whole }, from, to) {
  let [low, high] = [Math.min(...values), Math.max(...values)];
  const margin = Math.max(0.07 * (high - low || span || Math.abs(high) || 1), (span - high + low) / 2);
  high = Math.min(high + margin, percent ? 100.5 : Infinity);
  low = zero ? 0 : Math.max(Math.min(low - margin, high - span), percent || low >= 0 ? 0 : -Infinity);
  const rough = (high - low) / Math.max(3, Math.abs(to - from) / (to < from ? 45 : 70));
  const power = 10 ** Math.floor(Math.log10(rough));
  const step = Math.max([1, 2, 5, 10].find((m) => m * power >= 0.8 * rough) * power, whole ? 1 : 0);
  const ticks = [];
  for (let n = Math.ceil(low / step); n * step <= high; n++) ticks.push([n * step, `${+(n * step).toPrecision(6)}`]);
  return { ticks, at: (value) => +(from + ((value - low) / (high - low)) * (to - from)).toFixed(1) };
}

function plotView(plot, width) {
  const everything = plot.context ?? plot.curves;
  const isScatter = everything.every((curve) => curve.x.length === 1);
  const height = Math.round(Math.min(width * (isScatter ? 0.95 : 0.75), 460));
  const nameOfCurve = (curve) => labelOf(curve.label + signsOf(curve));
  // The names of lines stand to the right of their ends.
  const margin = isScatter || plot.small ? 10 : Math.min(Math.max(...plot.curves.map((curve) => nameOfCurve(curve).width)) + 12, 0.3 * width);
  const box = { left: 46, right: width - margin, top: 8, bottom: height - 38 };
  const xs = everything.flatMap((curve) => curve.x);
  const ys = everything.flatMap((curve) => [...curve.y, ...(curve.intervals ?? []).flat()]).filter((y) => y != null);
  const x = axis(xs, { span: plot.least_x_span, percent: plot.least_x_span, whole: xs.every(Number.isInteger) && !plot.least_x_span }, box.left, box.right);
  const y = axis(ys, { zero: plot.from_zero, percent: plot.y_label.includes("%") }, box.bottom, box.top);
  const text = (label, attributes) => make("svg:text", attributes, label);
  const path = (points, kind) => make("svg:path", { class: kind, d: points.length > 1 && `M${points.join("L")}` });
  const xTicks = (plot.x_ticks ?? x.ticks).filter(([value]) => x.at(value) <= box.right);

  const frame = [
    xTicks.map(([value, label]) => [
      path([[x.at(value), box.top], [x.at(value), box.bottom]], "gridline"),
      text(label, { x: x.at(value), y: box.bottom + 15, "text-anchor": "middle" }),
    ]),
    y.ticks.map(([value, label]) => [
      path([[box.left, y.at(value)], [box.right, y.at(value)]], "gridline"),
      text(label, { x: box.left - 7, y: y.at(value) + 4, "text-anchor": "end" }),
    ]),
    path([[box.left, box.top], [box.left, box.bottom], [box.right, box.bottom]], "axis"),
    text(plot.x_label, { x: (box.left + box.right) / 2, y: height - 4, "text-anchor": "middle" }),
    text(plot.y_label, { transform: `translate(11 ${(box.top + box.bottom) / 2}) rotate(-90)`, "text-anchor": "middle" }),
  ];
  const pointsOf = (curve) => curve.x.map((value, i) => [x.at(value), y.at(curve.y[i])]);
  const drawnOf = (curve) => pointsOf(curve).filter((_, i) => curve.y[i] != null);
  const barsOf = (curve) => (curve.intervals ?? []).map((ends, i) => ends.map((end) => [x.at(curve.x[i]), y.at(end)]));
  const isMarked = (curve, i) => !curve.dotted && curve.markers !== false && i % Math.ceil(curve.x.length / 12) === 0;
  const unbeaten = plot.curves.filter((curve) => curve.unbeaten).flatMap(pointsOf).sort((a, b) => a[0] - b[0]);
  const room = {
    panel: [box.left + 2, 0, width, box.bottom - 1],
    lines: [...plot.curves.map(drawnOf), ...plot.curves.flatMap(barsOf), unbeaten].flatMap(along),
    taken: plot.curves.flatMap((curve) => pointsOf(curve).filter((_, i) => isMarked(curve, i))).map((point) => around(point, 4.8)),
  };
  const labelView = (label, point, kind) => {
    const place = point && placeLabel(label, point, room, kind === "value", !isScatter && kind === "name");
    if (!place) return null;
    const left = between([place.box[0]], [place.box[2]], (1 - place.side) / 2)[0];
    const lines = label.lines.map((line, n) => make("svg:tspan", { x: left, y: place.box[1] + LABEL_LINE * n + 10 }, line));
    return [place.end && path([point, place.end], "leader"), text(lines, { class: kind, "text-anchor": ["end", "middle", "start"][place.side + 1] })];
  };
  // Names come before the points' own labels, and the most crowded choose first.
  const crowd = (curve) => overlaps(around(pointsOf(curve).at(-1), 35), room.taken);
  const byCrowd = plot.curves.toSorted((a, b) => crowd(b) - crowd(a));
  const names = new Map(byCrowd.map((curve) => [curve, !plot.small && labelView(nameOfCurve(curve), drawnOf(curve).at(-1), "name")]));

  const curveView = (curve) => {
    const point = ([left, top], i) => {
      const [across, up] = [+curve.x[i].toPrecision(3), curve.y[i].toFixed(plot.y_label.includes("%") ? 1 : 3)];
      const title = `${[curve.label, curve.point_labels?.[i]].filter(Boolean).join(", ")} · ${plot.x_label} ${across} · ${plot.y_label} ${up}`;
      const evidence = curve.evidence?.[i] ?? curve.evidence?.[0];
      const onclick = () => evidence && showEvidence(title, { evidence, interval: curve.intervals?.[i], footnotes: curve.footnotes });
      const mark = isMarked(curve, i) ? marker(curve.style, left, top) : make("svg:circle", { cx: left, cy: top, r: 4 });
      const value = curve.point_labels?.[i] && labelView(labelOf(curve.point_labels[i]), [left, top], "value");
      return [value, make("svg:g", { class: "point", onclick }, make("svg:title", {}, title), mark)];
    };
    const line = path(drawnOf(curve), classes({ line: true, dashed: curve.style.hollow, dotted: curve.dotted }));
    const attributes = { class: "tinted", style: tint(curve.style), "data-series": seriesOf(curve) };
    return make("svg:g", attributes, line, names.get(curve), pointsOf(curve).map((p, i) => curve.y[i] != null && point(p, i)));
  };
  const bars = plot.curves.map((curve) => make("svg:g", { class: "tinted", style: tint(curve.style) }, barsOf(curve).map((bar) => path(bar, "bar"))));
  const label = `${plot.y_label} against ${plot.x_label}: ${plot.title}`;
  const attributes = { viewBox: `0 0 ${width} ${height}`, role: "img", "aria-label": label };
  return make("svg:svg", attributes, frame, path(unbeaten, "frontier"), bars, plot.curves.map(curveView));
}

function heatMapView(heat) {
  const size = heat.values.length;
  const side = 120 / size;
  const colour = (value) => `color-mix(in oklab, #fde838 ${value}%, #00224e)`;
  const numbered = heat.values.map((_, i) => [i, i + 1]).filter(([i]) => i % Math.ceil(size / 8) === 0);
  const place = (row, column) => (heat.x_ticks ? "" : `${heat.y_label} ${row + 1}, ${heat.x_label.toLowerCase()} ${column + 1}: `);
  const cell = (value, row, column) => [
    make(
      "svg:rect",
      { x: 28 + column * side, y: row * side, width: side, height: side, fill: colour(value), "shape-rendering": "crispEdges" },
      make("svg:title", {}, place(row, column) + value.toFixed(1)),
    ),
    size <= 6 && make("svg:text", { x: 28 + (column + 0.5) * side, y: (row + 0.5) * side + 4, style: `fill:${value > 55 ? "#000" : "#fff"}` }, value.toFixed(size < 5 ? 1 : 0)),
  ];
  // Cells that are too small for their numbers get a scale of colours.
  const scale = size > 6 && [
    Array.from({ length: 20 }, (_, i) => make("svg:rect", { x: 48 + 4 * i, y: 153, width: 4.2, height: 6, fill: colour(5 * i + 2.5) })),
    make("svg:text", { x: 40, y: 160 }, "0"),
    make("svg:text", { x: 140, y: 160 }, "100"),
  ];
  const picture = make(
    "svg:svg",
    { viewBox: `0 0 150 ${scale ? 164 : 150}`, "text-anchor": "middle", role: "img", "aria-label": heat.title },
    heat.values.map((line, row) => line.map((value, column) => cell(value, row, column))),
    make("svg:rect", { class: "axis", x: 28, width: 120, height: 120 }),
    (heat.x_ticks ?? numbered).map(([i, label]) => make("svg:text", { x: 28 + (i + 0.5) * side, y: 132 }, label)),
    (heat.y_ticks ?? numbered).map(([i, label]) => make("svg:text", { x: 26, y: Math.max(8, (i + 0.5) * side + 4), "text-anchor": "end" }, label)),
    scale,
    make("svg:text", { x: 88, y: 146 }, heat.x_label),
    make("svg:text", { transform: "translate(9 60) rotate(-90)" }, heat.y_label),
  );
  return heat.evidence ? button(picture, () => showEvidence(heat.title, heat)) : picture;
}

function mosaicView(mosaic) {
  const picture = (data, column) => make("img", { src: `data:image/png;base64,${data}`, alt: mosaic.column_labels[column] });
  const row = (pictures, i) => [pictures.map(picture), mosaic.row_labels && make("small", {}, mosaic.row_labels[i])];
  const style = `grid-template-columns:repeat(${mosaic.column_labels.length}, minmax(0, 4.4rem))${mosaic.row_labels ? " 4rem" : ""}`;
  const labels = [...mosaic.column_labels, ...(mosaic.row_labels ? [" "] : [])];
  return make("div", { style }, labels.map((label) => make("small", {}, label)), mosaic.pictures.map(row));
}

// Pointing at a defense, in a table or a plot, picks it out in the plots of its section.
for (const kind of ["pointerover", "focusin"]) {
  addEventListener(kind, ({ target }) => {
    const series = target.closest?.("[data-series]")?.dataset.series;
    for (const curve of document.querySelectorAll("g[data-series]")) {
      const near = series && curve.closest("section").contains(target);
      curve.classList.toggle("faded", Boolean(near) && curve.dataset.series !== series);
    }
  });
}
