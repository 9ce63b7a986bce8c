// On a canvas, because a model with a loop may have a great many launches.
function showTimeline() {
  const LABELS = 116, MARGIN = 14, AXIS = 20, LANE = 24, MOST_ZOOM = 1e5;
  const canvas = byId("timeline"), pen = canvas.getContext("2d");
  const launches = profile.timeline.map(launch => ({ ...launch, lane: lanes.indexOf(laneOf(steps[launch.step])) }));
  const end = launches.reduce((last, launch) => Math.max(last, launch.start + launch.seconds), 1e-9);
  let from = 0, span = end, dragged = 0;
  const room = () => canvas.clientWidth - LABELS - MARGIN;
  const xOf = time => LABELS + ((time - from) / span) * room();
  const timeOf = x => from + ((x - LABELS) / room()) * span;

  function draw() {
    const height = AXIS + LANE * lanes.length + 4, ink = getComputedStyle(canvas).color;
    canvas.style.height = `${height}px`;
    canvas.width = canvas.clientWidth * devicePixelRatio;
    canvas.height = height * devicePixelRatio;
    pen.scale(devicePixelRatio, devicePixelRatio);
    pen.font = "11px system-ui, sans-serif";
    pen.textBaseline = "middle";
    pen.fillStyle = ink;
    lanes.forEach((lane, row) => pen.fillText(shortened(laneName(lane), 16), MARGIN, AXIS + LANE * (row + 0.5) - 1));
    drawAxis(height);
    for (const launch of launches) drawLaunch(launch, ink);
  }

  function drawAxis(height) {
    const rough = (span * 110) / Math.max(room(), 110), decade = 10 ** Math.floor(Math.log10(rough));
    const tick = decade * [1, 2, 5, 10].find(factor => factor * decade >= rough);
    const digits = Math.max(0, -Math.floor(Math.log10(tick * 1e3) + 1e-6));
    for (let count = Math.ceil(from / tick); count * tick < from + span; count++) {
      pen.globalAlpha = 0.22;
      pen.fillRect(xOf(count * tick), 2, 1, height - 6);
      pen.globalAlpha = 1;
      pen.fillText(`${(count * tick * 1e3).toFixed(digits)} ms`, xOf(count * tick) + 4, 8);
    }
  }

  function drawLaunch(launch, ink) {
    const left = Math.max(xOf(launch.start), LABELS), top = AXIS + LANE * launch.lane;
    const width = Math.min(xOf(launch.start + launch.seconds), LABELS + room()) - left;
    if (width < 0) return;
    const step = steps[launch.step];
    pen.fillStyle = colourOf(lanes[launch.lane]);
    pen.fillRect(left, top, width > 3 ? width - 1 : Math.max(width, 0.4), LANE - 4);
    if (width > 34) {
      pen.fillStyle = step.kind === "layout" ? "#18202c" : "#fff";
      pen.fillText(shortened(operationOf(step), Math.floor((width - 8) / 6.8)), left + 5, top + LANE / 2 - 1);
    }
    if (step === selected) {
      pen.fillStyle = ink;
      pen.fillRect(left, top + LANE - 3, Math.max(width - 1, 2), 3);
    }
  }

  function stepAt(event) {
    const time = timeOf(event.offsetX), lane = Math.floor((event.offsetY - AXIS) / LANE), slack = (2 * span) / room();
    const near = within => launch =>
      launch.lane === lane && launch.start - within <= time && time <= launch.start + launch.seconds + within;
    return steps[(launches.find(near(0)) ?? launches.find(near(slack)))?.step];
  }

  function moveTo(start) {
    from = Math.min(Math.max(start, 0), end - span);
    draw();
  }

  canvas.onwheel = event => {
    event.preventDefault();
    const anchor = timeOf(event.offsetX), before = span;
    span = Math.min(end, Math.max(end / MOST_ZOOM, span * 1.25 ** Math.sign(event.deltaY)));
    moveTo(anchor - ((anchor - from) * span) / before);
  };
  canvas.onpointerdown = () => (dragged = 0);
  canvas.onpointermove = event => {
    if (event.buttons) {
      dragged += Math.abs(event.movementX);
      moveTo(from - (event.movementX / room()) * span);
    } else {
      const step = stepAt(event);
      canvas.title = step ? `${step.name}\n${operationOf(step)}, ${duration(step.seconds)}` : "";
    }
  };
  canvas.onclick = event => dragged < 4 && stepAt(event) && select(stepAt(event));
  addEventListener("resize", draw);
  selectionListeners.push(draw);
  draw();
}
