// Where a label goes, so that it covers nothing, as in labels.py. Boxes are [left, top, right, bottom].

const DISTANCES = [7, 15, 23, 33, 44, 58, 75, 96, 125];
const [ON_A_LINE, CROSSING, COVERING, LEFT_OF_A_LINES_END] = [4, 11, 1000, 80];
const [LABEL_CHARACTERS, LABEL_LINE] = [22, 13];

const ruler = document.createElement("canvas").getContext("2d");
ruler.font = `11px ${getComputedStyle(document.body).fontFamily}`;

const around = ([x, y], radius) => [x - radius, y - radius, x + radius, y + radius];
const overlaps = (box, others) => others.filter((o) => box[0] < o[2] && box[2] > o[0] && box[1] < o[3] && box[3] > o[1]).length;
const between = (from, to, share) => from.map((start, axis) => start + share * (to[axis] - start));

const along = (points) =>
  points.slice(1).flatMap((to, i) => {
    const steps = Math.ceil(Math.hypot(to[0] - points[i][0], to[1] - points[i][1]) / 4);
    return Array.from({ length: steps }, (_, step) => around(between(points[i], to, step / steps), 0));
  });

function labelOf(text) {
  const lines = keepingCounts(text).match(new RegExp(`\\S.{0,${LABEL_CHARACTERS - 1}}(?= |$)|\\S{1,${LABEL_CHARACTERS}}`, "gu")) ?? [""];
  return { lines, width: Math.max(...lines.map((line) => ruler.measureText(line).width)), height: LABEL_LINE * lines.length };
}

// The cheapest place around a point. An optional label stays close, or is left out.
function placeLabel({ width, height }, point, { panel, lines, taken }, optional, rightward) {
  const others = taken.filter((box) => !overlaps(around(point, 0), [box]));
  const clamp = (value) => Math.max(-1, Math.min(1, value));
  let best = { cost: Infinity };
  for (const distance of optional ? DISTANCES.slice(0, 2) : DISTANCES) {
    for (let turn = -12; turn < 12 && distance < best.cost; turn++) {
      const [right, down] = [Math.cos((turn * Math.PI) / 12), Math.sin((turn * Math.PI) / 12)];
      const end = [point[0] + distance * right, point[1] + distance * down];
      const [x, y] = [end[0] + (width / 2) * clamp(3 * right), end[1] + (height / 2) * clamp(1.5 * down)];
      const box = [x - width / 2, y - height / 2, x + width / 2, y + height / 2];
      const leader = distance === DISTANCES[0] ? [] : [3, 4, 5, 6, 7, 8, 9, 10].map((n) => around(between(point, end, n / 10), 0.5));
      const covers = overlaps(box, taken) + (box[0] < panel[0] || box[1] < panel[1] || box[2] > panel[2] || box[3] > panel[3]);
      const crossings = leader.reduce((sum, piece) => sum + overlaps(piece, others), 0);
      const cost = distance + Math.abs(turn) / 3 + (rightward && right < 0.4 ? LEFT_OF_A_LINES_END : 0) + COVERING * covers + ON_A_LINE * overlaps(box, lines) + CROSSING * crossings;
      if (cost < best.cost) best = { cost, covers, box, leader, end: leader.length > 0 && end, side: Math.round(clamp(3 * right)) };
    }
  }
  if (optional && best.covers) return null;
  taken.push(best.box, ...best.leader);
  return best;
}
