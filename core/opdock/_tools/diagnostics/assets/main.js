const terms = pairs => pairs.map(([term, ...value]) => [element("dt", {}, term), element("dd", {}, ...value)]);
const total = (items, key) => items.reduce((sum, item) => sum + item[key], 0);

function showSummary() {
  document.title = `${profile.title}: opdock profile`;
  byId("title").append(profile.title);
  byId("inputs").append(Object.entries(profile.inputs).map(pair => escaped(pair.join(" "))).join(", "));
  const slow = steps.filter(step => step.slow);
  const figures = [
    ["One run", duration(profile.seconds)],
    [`${steps.length} steps, one by one`, duration(total(steps, "seconds"))],
    ["Far below the peak", element("span", { class: slow.length ? "alert" : "" }, `${percent(total(slow, "share"), 0)} of the time`)],
    ...profile.peaks.map(peak => [
      `Peak of ${peak.device}`,
      `${number(peak.gflops) || "?"} GFLOP/s, ${number(peak.gigabytes_per_second) || "?"} GB/s`,
    ]),
  ];
  byId("figures").append(...terms(figures).map(pair => element("div", {}, ...pair)));
  for (const lane of lanes) {
    const share = total(steps.filter(step => laneOf(step) === lane), "share");
    byId("legend").append(chip(lane, `${laneName(lane)} ${percent(share)}`));
  }
  const once = profile.setup.map(cost => `${cost.stage} (${cost.provider}) ${duration(cost.seconds)}`);
  const cut = profile.cut.map(name => `\n${name} runs a partition as one launch, so it was cut before each product.`);
  const varying = "\nShapes change from run to run, so each partition's first step includes preparing for the new ones.";
  byId("notes").append(`Once: ${once.join(" \u00b7 ")}`, ...cut, profile.shapes_vary ? varying : "");
}

function showDetails(step) {
  const calls = step.calls > 1 ? ` in ${step.calls} calls` : "";
  const warning = step.slow ? `, at only ${percent(step.of_peak, 0)} of the measured peak` : "";
  const pairs = [
    ["Time", `${duration(step.seconds)}${calls}, ${percent(step.share)} of a run`, element("span", { class: "alert" }, warning)],
    ["Kernel", chip(laneOf(step), `${step.provider}: ${step.kernels.join(", ")}`)],
    ["Inputs", step.inputs.join(", ")],
    ["Outputs", step.outputs.join(", ")],
    ["Nodes", step.nodes.join(", ")],
  ];
  byId("details").replaceChildren(element("h2", {}, operationOf(step)), element("dl", {}, ...terms(pairs).flat()));
}

showSummary();
showTimeline();
showTable();
showGraph();
selectionListeners.push(showDetails);
if (steps.length) select(steps.find(step => step.seconds === longest) ?? steps[0]);
