"use strict";
// Text from a run reaches the page only through textContent and fillText, so it is never markup.
const byId = (id) => document.getElementById(id);
const domains = JSON.parse(byId("explorer-data").textContent);
const [SIZE, LEFT, RIGHT, TOP, BOTTOM] = [440, 74, 425, 12, 363];
const RAMP = [[68, 1, 84], [59, 82, 139], [33, 145, 140], [94, 201, 98], [253, 231, 37]];
const SERIES = ["#0072B2", "#D55E00", "#009E73"];
const spots = new Map();

const unpack = ({ top, bytes }) => Array.from(atob(bytes), (c) => (c.charCodeAt(0) * top) / 255);
const brief = (x) => String(Number(x.toPrecision(3)));
const range = (xs) => xs.reduce(([a, b], x) => [Math.min(a, x), Math.max(b, x)], [xs[0], xs[0]]);

function colour(share) {
  const at = Math.min(Math.floor(share * 4), 3);
  return `rgb(${RAMP[at].map((c, i) => c + (RAMP[at + 1][i] - c) * (share * 4 - at))})`;
}

function* pairs(count) {
  for (let i = 0, k = 0; i < count; i++) for (let j = i + 1; j < count; j++) yield [i, j, k++];
}

function ticks([low, high], whole) {
  const rough = (high - low) / 4, unit = 10 ** Math.floor(Math.log10(rough));
  const step = Math.max(unit * [1, 2, 5, 10].find((m) => m * unit >= rough), whole ? 1 : 0);
  const first = Math.ceil(low / step), count = Math.floor(high / step) - first + 1;
  return Array.from({ length: count }, (_, i) => [(first + i) * step, brief((first + i) * step)]);
}

// Clears a panel and draws its axes. `spot` registers what pointing near a place should say.
function panel(id, xs, ys, xLabel, yLabel, marks = {}) {
  const canvas = byId(id), pen = canvas.getContext("2d");
  canvas.width = canvas.height = 2 * SIZE;
  pen.scale(2, 2);
  spots.set(id, []);
  const [xSpan, ySpan] = [xs, ys].map(range).map(([a, b]) => {
    const margin = marks.flush ? 0 : (b - a || 1) * 0.04;
    return [a - margin, b + margin];
  });
  const x = (v) => LEFT + ((v - xSpan[0]) / (xSpan[1] - xSpan[0])) * (RIGHT - LEFT);
  const y = (v) => BOTTOM - ((v - ySpan[0]) / (ySpan[1] - ySpan[0])) * (BOTTOM - TOP);
  Object.assign(pen, { font: "12px system-ui", fillStyle: "#333", strokeStyle: "#999" });
  pen.strokeRect(LEFT, TOP, RIGHT - LEFT, BOTTOM - TOP);
  pen.textAlign = "right";
  for (const [v, text] of marks.y ?? ticks(ySpan)) pen.fillText(text, LEFT - 4, y(v) + 4, LEFT - 6);
  pen.textAlign = "center";
  for (const [v, text] of marks.x ?? ticks(xSpan, marks.whole)) pen.fillText(text, x(v), BOTTOM + 16, 76);
  pen.fillText(xLabel, (LEFT + RIGHT) / 2, BOTTOM + 38);
  pen.save();
  pen.rotate(-Math.PI / 2);
  pen.fillText(yLabel, -(TOP + BOTTOM) / 2, 14);
  pen.restore();
  const dot = (a, b, size) => pen.fillRect(x(a) - size / 2, y(b) - size / 2, size, size);
  const spot = (a, b, say) => spots.get(id).push([x(a), y(b), say]);
  return { pen, x, y, dot, spot };
}

function drawMatrix(texts, distances, say) {
  const n = texts.length, top = range(distances)[1] || 1, span = [-0.5, n - 0.5];
  const marks = [0.04, 0.27, 0.5, 0.73, 0.92].map((s) => Math.floor(s * n)).map((i) => [i, texts[i]]);
  const label = `cosine distance, from 0 (dark) to ${brief(top)}`;
  const { pen, dot, spot } = panel("rdm", span, span, label, "", { x: marks, y: marks, flush: true });
  const size = (RIGHT - LEFT) / n + 0.4;
  pen.fillStyle = colour(0);
  pen.fillRect(LEFT, TOP, RIGHT - LEFT, BOTTOM - TOP);
  for (const [i, j, k] of pairs(n)) {
    pen.fillStyle = colour(distances[k] / top);
    for (const [a, b] of [[i, j], [j, i]]) {
      dot(a, b, size);
      spot(a, b, () => say(i, j, k));
    }
  }
}

function drawLine(texts, points) {
  if (!points) return panel("line", [0], [0], "every item has the same state here", "");
  const [xs, ys] = [0, 1].map((axis) => points.map((point) => point[axis]));
  const { pen, dot, spot } = panel("line", xs, ys, "PC1 (dark is small)", "PC2");
  points.forEach(([a, b], i) => {
    pen.fillStyle = colour(i / (points.length - 1));
    dot(a, b, 6);
    spot(a, b, () => texts[i]);
  });
}

function drawAccount(count, [name, packed], distances, say) {
  const gaps = unpack(packed), label = `distance by the ${name.replace("_", " ")} account`;
  const { pen, dot, spot } = panel("fit", gaps, distances, label, "cosine distance");
  Object.assign(pen, { fillStyle: SERIES[0], globalAlpha: count > 40 ? 0.2 : 0.7 });
  for (const [i, j, k] of pairs(count)) {
    dot(gaps[k], distances[k], count > 40 ? 2 : 3);
    spot(gaps[k], distances[k], () => say(i, j, k));
  }
}

function drawSteering(tasks, layer, last) {
  const ends = tasks.flatMap(([, rows]) => rows.flatMap((row) => row.slice(1)));
  byId("steering").parentElement.hidden = !tasks.length;
  const { pen, x, y, dot, spot } = panel(
    "steering", [0, last], [0, ...ends], "layer", "change in P, as pushed", { whole: true });
  pen.fillStyle = "#0002";
  pen.fillRect(x(layer) - 5, TOP, 10, BOTTOM - TOP);
  pen.fillRect(LEFT, y(0), RIGHT - LEFT, 1);
  tasks.forEach(([task, rows], index) => {
    Object.assign(pen, { fillStyle: SERIES[index % 3], textAlign: "right" });
    pen.fillText(task.replace("_", "-"), RIGHT - 6, TOP + 16 * (index + 1));
    for (const [at, effect, low, high] of rows) {
      const place = at + (index * last) / 80;
      dot(place, effect, 6);
      pen.fillRect(x(place) - 0.5, y(high), 1, y(low) - y(high));
      spot(place, effect, () => `${task}, layer ${at}: ${brief(effect)} [${brief(low)}, ${brief(high)}]`);
    }
  });
}

function draw() {
  const data = domains[byId("domain").selectedIndex], place = Number(byId("layer").value);
  const distances = unpack(data.layers[place]), layer = data.numbers[place], { texts } = data;
  const say = (i, j, k) => `${texts[i]} and ${texts[j]}: about ${distances[k].toPrecision(2)}`;
  byId("layer-shown").textContent = layer;
  drawMatrix(texts, distances, say);
  drawLine(texts, data.lines[layer]);
  drawAccount(texts.length, data.accounts[byId("account").selectedIndex], distances, say);
  drawSteering(data.steering, layer, data.numbers.at(-1));
}

function chooseDomain() {
  const data = domains[byId("domain").selectedIndex];
  const options = data.accounts.map(([name]) => new Option(name.replace("_", " "), name, false, name === "log"));
  byId("account").replaceChildren(...options);
  Object.assign(byId("layer"), { max: data.layers.length - 1, value: data.start });
  draw();
}

function point({ target, offsetX, offsetY }) {
  const [x, y] = [offsetX, offsetY].map((v) => (v * SIZE) / target.clientWidth);
  let [nearest, say] = [12, () => ""];
  for (const [a, b, text] of spots.get(target.id)) {
    if (Math.hypot(a - x, b - y) < nearest) [nearest, say] = [Math.hypot(a - x, b - y), text];
  }
  byId("pointed").textContent = say();
}

byId("domain").replaceChildren(...domains.map(({ domain }) => new Option(domain)));
byId("domain").addEventListener("input", chooseDomain);
for (const id of ["layer", "account"]) byId(id).addEventListener("input", draw);
for (const canvas of document.querySelectorAll("canvas")) canvas.addEventListener("mousemove", point);
chooseDomain();
