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
const ruler = document.createElement("canvas").getContext("2d");
ruler.font = `11px ${getComputedStyle(document.body).fontFamily}`;

const marker = (style, x = 0, y = 0) =>
  make("svg:path", { d: MARKERS[style.marker], class: classes({ marker: true, hollow: style.hollow }), transform: `translate(${x} ${y})` });
const swatch = (style) =>
  make("svg:svg", { class: "swatch tinted", viewBox: "-7 -7 14 14", style: `--colour:${style.colour}`, "aria-hidden": "true" }, marker(style));
const seriesOf = (curve) => (curve.about?.defense?.length === 1 ? curve.about.defense[0] : curve.label);

function figureView(figure, layout) {
  const count = figure.panels.length;
  const across = Math.min(count, Math.max(1, Math.floor(layout.pixels / 340)), count === 4 ? 2 : 3);
  const width = Math.min(Math.floor(layout.pixels / across) - (across > 1 ? 16 : 0), 720);
  const panel = (each) => {
    const [kind, view] = each.curves ? ["plot", plotView] : each.values ? ["heatmap", heatMapView] : ["mosaic", mosaicView];
    const title = make("p", {}, each.title + signsOf(each));
    return make("div", { class: kind, style: each.curves && `width:${width}px` }, title, view(each, width));
  };
  const panels = make("div", { class: "panels" }, figure.panels.map(panel));
  const curves = figure.panels.flatMap((each) => each.curves ?? []);
  const entries = [...Map.groupBy(curves, (curve) => curve.label)].map(([label, alike]) => {
    const signs = signsOf({ footnotes: alike.flatMap((curve) => curve.footnotes ?? []) });
    const evidence = { records: [...new Set(alike.flatMap((c) => c.evidence ?? []).flatMap((e) => e?.records ?? []))] };
    const open = () => evidence.records.length && showEvidence(label, { evidence });
    return button([swatch(alike[0].style), label + signs], open, { "data-series": seriesOf(alike[0]) });
  });
  const allNamed = panels.querySelectorAll("text.name").length === curves.length;
  return [oneStop(panels), !allNamed && oneStop(make("div", { class: "legend" }, entries))];
}

function axis(values, { zero, span = 0, percent, whole }, from, to) {
  let [low, high] = [Math.min(...values), Math.max(...values)];
  const margin = Math.max(0.07 * (high - low || span || Math.abs(high) || 1), (span - high + low) / 2);
  high = Math.min(high + margin, percent ? 100.5 : Infinity);
  low = zero ? 0 : Math.max(Math.min(low - margin, high - span), percent || low >= 0 ? 0 : -Infinity);
  const rough = (high - low) / Math.max(2, Math.abs(to - from) / (to < from ? 45 : 70));
  const power = 10 ** Math.floor(Math.log10(rough));
  const step = Math.max([1, 2, 5, 10].find((m) => m * power >= 0.8 * rough) * power, whole ? 1 : 0);
  const ticks = [];
  for (let n = Math.ceil(low / step); n * step <= high; n++) ticks.push([n * step, `${+(n * step).toPrecision(6)}`]);
  return { ticks, at: (value) => +(from + ((value - low) / (high - low)) * (to - from)).toFixed(1) };
}

function plotView(plot, width) {
  const height = Math.round(Math.min(width * (plot.least_x_span ? 0.9 : 0.72), 430));
  const box = { left: 46, right: width - 10, top: 8, bottom: height - 38 };
  const xs = plot.curves.flatMap((curve) => curve.x);
  const ys = plot.curves.flatMap((curve) => [...curve.y, ...(curve.intervals ?? []).flat()]).filter((y) => y != null);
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
  const all = plot.curves.flatMap(pointsOf);
  const unbeaten = plot.curves.filter((curve) => curve.unbeaten).flatMap(pointsOf).sort((a, b) => a[0] - b[0]);
  const taken = all.map(([left, top]) => [left - 5, top - 5, left + 5, top + 5]);

  const curveView = (curve) => {
    const points = pointsOf(curve);
    const every = curve.markers === false ? Math.ceil(points.length / 6) : Math.ceil(points.length / 12);
    const point = ([left, top], i) => {
      const name = curve.point_labels?.[i] ?? (points.length === 1 && curve.label + signsOf(curve));
      const [across, up] = [+curve.x[i].toPrecision(3), curve.y[i]?.toFixed(plot.y_label.includes("%") ? 1 : 3)];
      const title = `${[curve.label, curve.point_labels?.[i]].filter(Boolean).join(", ")} · ${plot.x_label} ${across} · ${plot.y_label} ${up}`;
      const evidence = curve.evidence?.[i] ?? curve.evidence?.[0];
      const onclick = () => evidence && showEvidence(title, { evidence, interval: curve.intervals?.[i], footnotes: curve.footnotes });
      const bar = curve.intervals?.[i] && path(curve.intervals[i].map((end) => [left, y.at(end)]), "bar");
      const mark = i % every === 0 && !curve.dotted ? marker(curve.style, left, top) : make("svg:circle", { cx: left, cy: top, r: 4 });
      const placed = (words, kind) => {
        const spot = freeSpot(words, left, top, taken, box);
        return spot && text(words, { ...spot, class: kind });
      };
      const label = name && (placed(name, curve.point_labels ? "value" : "name") ?? placed(name.replace(/ \(.*\)/, " …"), "value"));
      return [bar, make("svg:g", { class: "point", onclick }, make("svg:title", {}, title), mark, label)];
    };
    const line = path(points, classes({ line: true, dashed: curve.style.hollow, dotted: curve.dotted }));
    const attributes = { class: "tinted", style: `--colour:${curve.style.colour}`, "data-series": seriesOf(curve) };
    return make("svg:g", attributes, line, points.map((p, i) => curve.y[i] != null && point(p, i)));
  };
  // A defense's name gets its place before its variants' do.
  const curves = plot.curves.toSorted((a, b) => !!a.style.hollow - !!b.style.hollow).map(curveView);
  const label = `${plot.y_label} against ${plot.x_label}: ${plot.title}`;
  return make("svg:svg", { viewBox: `0 0 ${width} ${height}`, role: "img", "aria-label": label }, frame, unbeaten && path(unbeaten, "frontier"), curves);
}

// The first place beside a point where its name covers nothing. Without one, the legend has it.
function freeSpot(name, x, y, taken, box) {
  const length = ruler.measureText(name).width;
  const sides = [[8, 0], [-8 - length, 0], [5, -11], [-5 - length, -11], [5, 11], [-5 - length, 11], [-length / 2, -12], [-length / 2, 12]];
  for (const [right, down] of sides) {
    const own = [x + right, y + down - 5.5, x + right + length, y + down + 5.5];
    const inside = own[0] > box.left && own[2] < box.right + 10 && own[1] > 0 && own[3] < box.bottom;
    if (inside && taken.every((o) => own[0] >= o[2] || own[2] <= o[0] || own[1] >= o[3] || own[3] <= o[1])) {
      taken.push(own);
      return right > 0 ? { x: own[0], y: y + down + 4 } : { x: own[2], y: y + down + 4, "text-anchor": "end" };
    }
  }
}

function heatMapView(heat) {
  const size = heat.values.length;
  const side = 120 / size;
  const cell = (value, row, column) => [
    make(
      "svg:rect",
      { x: 28 + column * side, y: row * side, width: side, height: side, fill: `color-mix(in oklab, #fde838 ${value}%, #00224e)` },
      make("svg:title", {}, `${heat.y_label} ${row + 1}, ${heat.x_label.toLowerCase()} ${column + 1}: ${value.toFixed(1)}`),
    ),
    size <= 6 && make("svg:text", { x: 28 + (column + 0.5) * side, y: (row + 0.5) * side + 4, style: `fill:${value > 55 ? "#000" : "#fff"}` }, value.toFixed(size < 5 ? 1 : 0)),
  ];
  const number = (_, i) =>
    i % Math.ceil(size / 8) === 0 && [
      make("svg:text", { x: 28 + (i + 0.5) * side, y: 132 }, i + 1),
      make("svg:text", { x: 21, y: (i + 0.5) * side + 4 }, i + 1),
    ];
  const picture = make(
    "svg:svg",
    { viewBox: "0 0 150 150", "text-anchor": "middle", role: "img", "aria-label": heat.title },
    heat.values.map((line, row) => line.map((value, column) => cell(value, row, column))),
    heat.values.map(number),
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

// Pointing at a defense, in a table, a legend or a plot, picks it out in the plots of its section.
for (const kind of ["pointerover", "focusin"]) {
  addEventListener(kind, ({ target }) => {
    const series = target.closest?.("[data-series]")?.dataset.series;
    for (const curve of document.querySelectorAll("g[data-series]")) {
      const near = series && curve.closest("section").contains(target);
      curve.classList.toggle("faded", Boolean(near) && curve.dataset.series !== series);
    }
  });
}
