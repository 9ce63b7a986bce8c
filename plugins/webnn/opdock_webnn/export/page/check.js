// Runs model.js on the sample in sample.json and sample.bin, and compares its results with those stored there.

import * as model from "./model.js";

const turningOn =
  "In Chrome or Edge, enable chrome://flags/#web-machine-learning-neural-network, or start the browser with " +
  "--enable-features=WebMachineLearningNeuralNetwork.";

/** Adds a row to the table, and says whether the result is near enough. */
function compare(sample, name, {dataType, shape}, got, wanted) {
  let error = 0, largest = 0;
  wanted.forEach((want, index) => {
    if (Number.isFinite(want)) largest = Math.max(largest, Math.abs(want));
    if (!Object.is(got[index], want)) error = Math.max(error, Math.abs(Number(got[index] - want)));
  });
  const allowed = largest * (sample.tolerances[dataType] ?? 0);
  const row = document.querySelector("tbody").insertRow();
  for (const text of [name, `${dataType}[${shape}]`, error.toPrecision(2), allowed.toPrecision(2)]) {
    row.insertCell().textContent = text;
  }
  return error <= allowed;
}

async function checkRun(run, sample, data) {
  const {inputs, outputs, view} = model;
  const feeds = inputs.map((each, index) => [each.name, view(each, data, sample.inputs[index].offset)]);
  const start = performance.now();
  const results = await run(Object.fromEntries(feeds));
  const milliseconds = performance.now() - start;
  const wanted = outputs.map((each, index) => view(each, data, sample.outputs[index].offset));
  const wrong = outputs.filter((each, index) => !compare(sample, each.name, each, results[each.name], wanted[index]));
  if (wrong.length) throw new Error(`${wrong.length} of ${outputs.length} outputs differ from opdock's`);
  return `the results are opdock's, and the first run took ${milliseconds.toFixed(1)} ms`;
}

/** Each step continues opdock's text, so that two tokens which are nearly tied cannot spoil the later steps. */
async function checkDecoder({predict}, sample, data) {
  const [logits] = model.outputs, text = [...sample.prompt], picked = [];
  let wrong = 0, milliseconds = 0;
  for (const {token, offset} of sample.steps) {
    const start = performance.now();
    const got = await predict(text);
    milliseconds += performance.now() - start;
    wrong += !compare(sample, `logits after ${text.length} tokens`, logits, got, model.view(logits, data, offset));
    picked.push(model.greedy(got));
    text.push(token);
  }
  if (wrong) throw new Error(`the logits of ${wrong} of ${picked.length} steps differ from opdock's`);
  const expected = text.slice(sample.prompt.length).join(" "), tokens = picked.join(" ");
  const outcome = tokens === expected ? `so are the tokens ${tokens}` : `near ties make ${tokens} of its ${expected}`;
  return `the logits are opdock's, and ${outcome}. A token took ${(milliseconds / (text.length - 1)).toFixed(1)} ms`;
}

async function check() {
  if (!isSecureContext) throw new Error("WebNN needs a page on HTTPS or on localhost");
  if (!navigator.ml) throw new Error(`WebNN is off in this browser, or missing. ${turningOn}`);
  const sample = await (await fetch("sample.json")).json();
  const data = await (await fetch("sample.bin")).arrayBuffer();
  const expandWeights = {true: true, false: false}[new URLSearchParams(location.search).get("expandWeights")];
  const loaded = await model.load({expandWeights});
  return (sample.prompt ? checkDecoder : checkRun)(loaded, sample, data);
}

const verdict = document.getElementById("verdict");
try {
  verdict.textContent = `Passed: ${await check()}.`;
  verdict.dataset.state = "passed";
} catch (error) {
  verdict.textContent = `Failed: ${error.message}`;
  verdict.dataset.state = "failed";
}
