// Draws what experiments/views/explore.py gathers. plotly reads labels as markup, so a user's text
// goes through `plain`, unless Python has escaped it already (`hover` and `items`).
(() => {
  const byId = (id) => document.getElementById(id);
  const datasets = JSON.parse(byId("explorer-data").textContent);
  const plain = (text) => text.replaceAll("&", "&amp;").replaceAll("<", "&lt;").replaceAll(">", "&gt;");
  const percent = (share) => `${Math.round(100 * share)}%`;
  const rounded = (number) => String(+number.toPrecision(3));
  const LINE_COLOURS = ["#0072B2", "#D55E00"];
  const FONT = { family: "system-ui, sans-serif", size: 11 };
  const CONFIG = {
    responsive: true,
    displaylogo: false,
    showSendToCloud: false,
    typesetMath: false,
    modeBarButtons: [["toImage"]],
    toImageButtonOptions: { scale: 3 },
  };
  let data;
  let camera = { eye: { x: 0.45, y: -1.4, z: 0.4 } };

  function addPanel(row, id, kind = "plot") {
    const figure = byId(row).appendChild(document.createElement("figure"));
    figure.append(document.createElement("figcaption"));
    figure.append(Object.assign(document.createElement("div"), { id, className: kind }));
  }

  function draw(id, caption, traces, layout) {
    byId(id).previousSibling.textContent = caption;
    return Plotly.react(byId(id), traces, { font: FONT, uirevision: data.name, ...layout }, CONFIG);
  }

  const layerOf = (model) => model.layers[model.rows[byId("layer").value]];

  function colourBar(colouring) {
    const bar = { title: { text: plain(colouring.label) }, thickness: 12, len: 0.7 };
    if (!colouring.logarithmic) return bar;
    const known = colouring.values.filter((value) => value !== null);
    const [low, high] = [Math.min(...known), Math.max(...known)];
    const ticks = [];
    for (let power = Math.floor(low); power <= high; power++) {
      ticks.push(...(high - low < 3.5 ? [1, 3] : [1]).map((first) => first * 10 ** power));
    }
    return { ...bar, tickvals: ticks.map(Math.log10), ticktext: ticks.map(rounded) };
  }

  function drawManifold(model, index) {
    const layer = layerOf(model);
    const colouring = data.colourings[byId("colour").selectedIndex];
    const everyPoint = data.hover.map((_, point) => point);
    const size = everyPoint.length > 400 ? 3 : 4.5;
    const trace = (points, marker, name) => ({
      type: "scatter3d",
      mode: "markers",
      name,
      showlegend: name !== undefined && index === data.models.length - 1,
      x: points.map((point) => layer.xyz[0][point]),
      // plotly's z is up, so the view opens on the first two components.
      y: points.map((point) => layer.xyz[2][point]),
      z: points.map((point) => layer.xyz[1][point]),
      hovertext: points.map((point) => data.hover[point]),
      hoverinfo: "text",
      marker: { size, ...marker },
    });
    const traces = colouring.levels.map((level, code) =>
      trace(everyPoint.filter((point) => colouring.values[point] === code), { color: colouring.colours[code] }, plain(level)),
    );
    if (!traces.length) {
      const showscale = index === data.models.length - 1;
      traces.push(trace(everyPoint, { color: colouring.values, colorscale: "Viridis", showscale, colorbar: colourBar(colouring) }));
    }
    const reach = Math.max(...data.models.map((other) => layerOf(other).reach));
    const axis = () => ({ title: { text: "" }, range: [-reach, reach], showticklabels: false, showspikes: false, zeroline: false, gridcolor: "#ececec" });
    const total = layer.shares.reduce((sum, share) => sum + share);
    const caption = total
      ? `${model.name}, layer ${layer.number}: three principal components explain ${percent(total)} of the variance (${layer.shares.map(percent).join(", ")})`
      : `${model.name}, layer ${layer.number}: all the points have the same activation`;
    return draw(`manifold-${index}`, caption, traces, {
      margin: { l: 0, r: 0, t: 0, b: 0 },
      scene: { xaxis: axis(), yaxis: axis(), zaxis: axis(), aspectmode: "cube", camera },
      legend: { title: { text: plain(colouring.label) }, itemsizing: "constant", itemclick: false, itemdoubleclick: false, y: 0.5 },
      hoverlabel: { bgcolor: "#fff", font: { color: "#000" }, align: "left" },
    });
  }

  function unpacked({ low, step, bytes }) {
    const levels = atob(bytes);
    const matrix = data.items.map(() => data.items.map(() => null));
    let pair = 0;
    for (let row = 0; row < matrix.length; row++) {
      for (let column = row + 1; column < matrix.length; column++) {
        const level = levels.charCodeAt(pair++);
        matrix[row][column] = matrix[column][row] = level === 255 ? null : low + step * level;
      }
    }
    return matrix;
  }

  function drawMatrix(id, caption, packed) {
    const axis = () => ({ type: "category", nticks: 6, automargin: true, constrain: "domain", showgrid: false });
    const heatmap = {
      type: "heatmap",
      z: unpacked(packed),
      x: data.items,
      y: data.items,
      colorscale: "Viridis",
      colorbar: { thickness: 10, len: 0.8 },
      hoverongaps: false,
      hovertemplate: "%{y} and %{x}: about %{z:.2~g}<extra></extra>",
    };
    draw(id, caption, [heatmap], {
      margin: { l: 30, r: 0, t: 0, b: 30 },
      xaxis: axis(),
      yaxis: { ...axis(), autorange: "reversed", scaleanchor: "x" },
    });
  }

  function drawDistances(model, index) {
    const layer = layerOf(model);
    const rho = layer.rho[byId("hypothesis").selectedIndex];
    const owner = data.models.length > 1 ? ` in ${model.name}` : "";
    const fit = rho ? ` (Spearman's ρ = ${rho})` : "";
    drawMatrix(`rdm-${index}`, `${data.metric === "cosine" ? "Cosine" : "Euclidean"} distances${owner}${fit}`, layer.rdm);
  }

  function drawHypothesis() {
    const hypothesis = data.hypotheses[byId("hypothesis").selectedIndex];
    if (hypothesis) drawMatrix("predicted", `The distances that the hypothesis “${hypothesis.name}” predicts`, hypothesis);
  }

  function drawSpectrum() {
    const [first] = data.models;
    if (!first.frequency.length) return;
    const highest = first.frequency.at(-1);
    const ticks = [0.04, 0.2, 0.4, 0.6, 0.8, 1].map((share) => share * highest);
    const traces = data.models.map((model, index) => ({
      x: model.frequency,
      y: layerOf(model).power,
      text: model.frequency.map((frequency) => rounded(1 / frequency)),
      name: plain(model.name),
      line: { color: LINE_COLOURS[index], width: 1.3 },
      hovertemplate: "period %{text}: %{y:.1%}<extra></extra>",
    }));
    const { peaks, power } = layerOf(first);
    const annotations = peaks.map((peak) => ({
      x: first.frequency[peak],
      y: power[peak],
      text: rounded(1 / first.frequency[peak]),
      showarrow: false,
      yshift: 9,
    }));
    draw("spectrum", "The Fourier spectrum over the values, after a smooth trend is removed", traces, {
      margin: { l: 55, r: 15, t: 10, b: 40 },
      xaxis: { title: { text: "period" }, tickvals: ticks, ticktext: ticks.map((tick) => rounded(1 / tick)), range: [0, 1.03 * highest] },
      yaxis: { title: { text: "share of variance" }, tickformat: ".1~%", rangemode: "tozero" },
      showlegend: data.models.length > 1,
      legend: { orientation: "h", y: 1.02, yanchor: "bottom" },
      annotations,
    });
  }

  function drawLayer() {
    byId("layer-shown").value = layerOf(data.models[0]).number;
    data.models.forEach(drawDistances);
    drawSpectrum();
    return Promise.all(data.models.map(drawManifold));
  }

  // The camera outlives each redrawing, and two models turn together.
  function followCamera(index) {
    byId(`manifold-${index}`).on("plotly_relayout", (change) => {
      if (!change["scene.camera"] || JSON.stringify(change["scene.camera"]) === JSON.stringify(camera)) return;
      camera = change["scene.camera"];
      if (data.models.length > 1) Plotly.relayout(byId(`manifold-${1 - index}`), { "scene.camera": camera });
    });
  }

  function note() {
    const sampled = data.itemCount > data.items.length;
    return [
      "Drag to turn the manifold, and hover over a point to read its value. Each layer is scaled, and rotated or reflected to match its neighbour, so the axes have no meaning of their own.",
      sampled ? `The distances and ρ are those of ${data.items.length} of the ${data.itemCount} items, drawn evenly over their order.` : "",
      "ρ is the Spearman correlation with the chosen hypothesis, without controls. A hypothesis with several parts weights them equally. Use wm.rivals to fit and test the hypotheses.",
      data.models[0].frequency.length ? "" : "A spectrum needs at least 14 evenly spaced values, so none is shown.",
    ].join(" ");
  }

  async function showDataset() {
    data = datasets[byId("domain").selectedIndex];
    for (const plot of document.querySelectorAll("#explorer .js-plotly-plot")) Plotly.purge(plot);
    byId("manifolds").replaceChildren();
    byId("matrices").replaceChildren();
    data.models.forEach((_, index) => addPanel("manifolds", `manifold-${index}`, "manifold"));
    data.models.forEach((_, index) => addPanel("matrices", `rdm-${index}`));
    if (data.hypotheses.length) addPanel("matrices", "predicted");
    if (data.models[0].frequency.length) addPanel(data.models.length > 1 ? "matrices" : "manifolds", "spectrum");
    byId("colour").replaceChildren(...data.colourings.map(({ label, name }) => new Option(label, name)));
    byId("hypothesis").replaceChildren(...data.hypotheses.map(({ name }) => new Option(name)));
    Object.assign(byId("layer"), { max: data.models[0].rows.length - 1, value: data.start });
    byId("explorer-note").textContent = note();
    drawHypothesis();
    await drawLayer();
    data.models.forEach((_, index) => followCamera(index));
  }

  function start() {
    byId("domain").replaceChildren(...datasets.map(({ name }) => new Option(name)));
    byId("domain").addEventListener("change", showDataset);
    byId("layer").addEventListener("input", drawLayer);
    byId("colour").addEventListener("change", () => data.models.forEach(drawManifold));
    byId("hypothesis").addEventListener("change", () => {
      drawHypothesis();
      data.models.forEach(drawDistances);
    });
    showDataset();
  }

  // In a long report, nothing is drawn until the reader gets here.
  const watcher = new IntersectionObserver((entries) => {
    if (!entries.some((entry) => entry.isIntersecting)) return;
    watcher.disconnect();
    start();
  });
  watcher.observe(byId("explorer"));
})();
