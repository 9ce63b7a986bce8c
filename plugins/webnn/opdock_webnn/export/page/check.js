// Runs model.js on the inputs in sample.bin, and compares its outputs with those stored beside them.

import {inputs, load, outputs, view} from "./model.js";

// As a share of an output's largest value. Integers must be equal.
const tolerances = {float32: 1e-3, float16: 2e-2};

function compare(got, wanted, dataType) {
  let error = 0, largest = 0;
  wanted.forEach((want, index) => {
    if (Number.isFinite(want)) largest = Math.max(largest, Math.abs(want));
    if (!Object.is(got[index], want)) error = Math.max(error, Math.abs(Number(got[index] - want)));
  });
  return {error, allowed: largest * (tolerances[dataType] ?? 0)};
}

async function check() {
  if (!navigator.ml) throw new Error("this browser has no WebNN, or the page is on neither HTTPS nor localhost");
  const sample = await (await fetch("sample.json")).json();
  const data = await (await fetch("sample.bin")).arrayBuffer();
  const feeds = inputs.map((each, index) => [each.name, view(each, data, sample.inputs[index].offset)]);
  const run = await load();
  const start = performance.now();
  const results = await run(Object.fromEntries(feeds));
  const milliseconds = performance.now() - start;
  const wrong = outputs.filter((each, index) => {
    const {error, allowed} = compare(results[each.name], view(each, data, sample.outputs[index].offset), each.dataType);
    const row = document.querySelector("tbody").insertRow();
    for (const text of [each.name, `${each.dataType}[${each.shape}]`, error.toPrecision(2), allowed.toPrecision(2)]) {
      row.insertCell().textContent = text;
    }
    return !(error <= allowed);
  });
  if (wrong.length) throw new Error(`${wrong.length} of ${outputs.length} outputs differ from opdock's`);
  return `the results are opdock's, and the first run took ${milliseconds.toFixed(1)} ms`;
}

const verdict = document.getElementById("verdict");
try {
  verdict.textContent = `Passed: ${await check()}.`;
  verdict.dataset.state = "passed";
} catch (error) {
  verdict.textContent = `Failed: ${error.message}`;
  verdict.dataset.state = "failed";
}
