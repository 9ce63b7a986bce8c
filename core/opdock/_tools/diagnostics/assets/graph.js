/** A row and a column for each step that computes. Steps come in running order, so one pass each way is enough. */
function layOut() {
  const places = new Map();
  for (const step of steps.filter(each => each.kind === "compute")) {
    const sources = step.after.map(index => places.get(index)).filter(Boolean);
    const place = { step, sources, readers: [], row: sources.reduce((row, source) => Math.max(row, source.row + 1), 0) };
    sources.forEach(source => source.readers.push(place));
    places.set(step.index, place);
  }
  // Each sinks to just above its first reader, which keeps the edges short.
  for (const place of [...places.values()].reverse()) {
    if (place.readers.length) place.row = place.readers.reduce((row, reader) => Math.min(row, reader.row), Infinity) - 1;
  }
  const rows = [];
  for (const place of places.values()) (rows[place.row] ??= []).push(place);
  rows.forEach(row => {
    const pull = place => place.sources.reduce((sum, source) => sum + source.column, 0) / (place.sources.length || 1);
    row.sort((one, other) => pull(one) - pull(other));
    row.forEach((place, position) => (place.column = position - (row.length - 1) / 2));
  });
  return places;
}

function showGraph() {
  const WIDTH = 148, HEIGHT = 38, ACROSS = WIDTH + 14, DOWN = HEIGHT + 18, PADDING = 14, BOW = 0.62 * ACROSS;
  const graph = byId("graph"), pane = byId("graph-pane"), places = layOut();
  const shape = (tag, attributes, ...children) =>
    filled(document.createElementNS(graph.namespaceURI, tag), attributes, children);
  const greatest = key => [...places.values()].reduce((most, place) => Math.max(most, place[key]), 0);
  const width = 2 * (greatest("column") * ACROSS + BOW + PADDING), height = greatest("row") * DOWN + HEIGHT + 2 * PADDING;
  const xOf = place => width / 2 + place.column * ACROSS, yOf = place => PADDING + place.row * DOWN;

  function edge(source, target) {
    const [x0, y0, x1, y1] = [xOf(source), yOf(source) + HEIGHT, xOf(target), yOf(target)];
    const bend = (xa, ya, xb, yb) => `C${xa} ${(ya + yb) / 2} ${xb} ${(ya + yb) / 2} ${xb} ${yb}`;
    if (target.row - source.row === 1) return `M${x0} ${y0}${bend(x0, y0, x1, y1)}`;
    const side = x0 + (source.column < 0 ? -BOW : BOW), gap = DOWN - HEIGHT;  // around the steps between
    return `M${x0} ${y0}${bend(x0, y0, side, y0 + gap + 6)}V${y1 - gap - 6}${bend(side, y1 - gap - 6, x1, y1)}`;
  }

  function box(place) {
    const step = place.step, figures = `${duration(step.seconds)} \u00b7 ${percent(step.share)}`;
    const made = shape(
      "g",
      { transform: `translate(${xOf(place) - WIDTH / 2} ${yOf(place)})`, style: coloured(step.provider), class: step.slow ? "slow" : "" },
      shape("title", {}, step.name),
      shape("rect", { class: "box", width: WIDTH, height: HEIGHT, rx: 6 }),
      shape("rect", { class: "bar", x: 8, y: HEIGHT - 5, width: (step.seconds / longest) * (WIDTH - 16), height: 3, rx: 1.5 }),
      shape("text", { x: 8, y: 15 }, shortened(operationOf(step), 18)),
      shape("text", { x: 8, y: 28 }, figures + (step.slow ? " \u00b7 slow" : "")),
    );
    made.onclick = () => select(step);
    return made;
  }

  const edges = graph.appendChild(shape("g", {}));
  for (const place of places.values()) {
    for (const source of place.sources) edges.append(shape("path", { d: edge(source, place) }));
    graph.append((place.box = box(place)));
  }
  graph.setAttribute("viewBox", `0 0 ${width} ${height}`);

  let scale = 1;
  function zoom(factor) {
    const [x, y] = [(pane.scrollLeft + pane.clientWidth / 2) / scale, (pane.scrollTop + pane.clientHeight / 2) / scale];
    scale = Math.min(2, Math.max(0.02, scale * factor));
    filled(graph, { width: width * scale, height: height * scale }, []);
    centre(x, y);
  }
  const centre = (x, y) => pane.scrollTo(x * scale - pane.clientWidth / 2, y * scale - pane.clientHeight / 2);
  byId("zoom-in").onclick = () => zoom(1.5);
  byId("zoom-out").onclick = () => zoom(1 / 1.5);
  zoom(Math.min(1, Math.max(0.8, pane.clientWidth / width)));

  selectionListeners.push(step => {
    const place = places.get(step.index);
    highlight(graph, place?.box);
    if (place && !place.box.matches(":hover")) centre(xOf(place), yOf(place));
  });
}
