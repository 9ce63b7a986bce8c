function showTable() {
  const PAGE = 200;
  const numeric = (title, key, show) => ({ title, key: step => step[key] ?? -1, show: step => show(step[key]), kind: "number" });
  const textual = (title, key, show = key) => ({ title, key, show, kind: "" });
  const columns = [
    textual("Step", operationOf),
    textual("Node", step => step.nodes[0] ?? "", step => step.nodes[0]?.replace(/^.+(.{19})$/su, "\u2026$1") ?? ""),
    textual("Provider", step => step.provider, step => chip(laneOf(step), step.provider)),
    textual("Kernel", step => step.kernels.join(", ")),
    numeric("Time", "seconds", duration),
    { ...numeric("Share", "share", percent), kind: "number share" },
    numeric("GFLOP/s", "gflops", number),
    numeric("GB/s", "gigabytes_per_second", number),
    {
      ...numeric("Of peak", "of_peak"),
      show: step => element("span", { class: step.slow ? "alert" : "" }, percent(step.of_peak, 0)),
    },
  ];
  const body = byId("rows"), filter = byId("filter"), more = byId("more");
  const texts = steps.map(step => [...step.nodes, operationOf(step), step.provider, ...step.kernels].join("\n").toLowerCase());
  let sorted = columns[4], reversed = false, limit = PAGE, rows = new Map();

  function row(step) {
    const cells = columns.map(column => element("td", { class: column.kind }, column.show(step)));
    const made = element("tr", { tabindex: 0, style: `${coloured(laneOf(step))}; --fill: ${percent(step.seconds / longest)}` }, ...cells);
    made.onclick = () => select(step);
    made.onkeydown = event => event.key === "Enter" && select(step);
    return made;
  }

  function render() {
    const sign = Boolean(sorted.kind) === reversed ? 1 : -1, wanted = filter.value.trim().toLowerCase();
    const found = steps.filter(step => texts[step.index].includes(wanted));
    found.sort((one, other) => sign * ((sorted.key(one) > sorted.key(other)) - (sorted.key(one) < sorted.key(other))));
    rows = new Map(found.slice(0, limit).map(step => [step, row(step)]));
    body.replaceChildren(...rows.values());
    highlight(body, rows.get(selected));
    more.hidden = found.length <= limit;
    more.textContent = `Show more of the other ${found.length - limit}`;
    for (const column of columns) column.heading.removeAttribute("aria-sort");
    sorted.heading.setAttribute("aria-sort", sign > 0 ? "ascending" : "descending");
  }

  for (const column of columns) {
    column.heading = byId("columns").appendChild(element("th", { class: column.kind.split(" ")[0] }, column.title));
    column.heading.onclick = () => {
      [sorted, reversed] = [column, sorted === column && !reversed];
      render();
    };
  }
  filter.oninput = render;
  more.onclick = () => {
    limit *= 3;
    render();
  };
  selectionListeners.push(step => highlight(body, rows.get(step)));
  render();
}
