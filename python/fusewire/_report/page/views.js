// The views that are tables and charts. `open` shows a launch in the explorer.

const sheet = (...children) => ({ element: html("div", { class: "sheet" }, children), shown() {} });
const note = (text) => html("p", { class: "faint" }, text);
const placeOf = (entry) => [html("div", {}, entry.modules[0] ?? ""), faint(shortSource(entry.sources[0] ?? ""))];
const bar = (share) => html("div", { style: "width: 240px" }, html("div", { class: "bar", style: `width: ${100 * share}%` }));

const titleOf = (graph, place) => `Graph ${place}: ${graph.kind}${graph.name ? ` of ${graph.name}` : ""}`;

function hostNote(entries) {
  const onGpu = entries.filter((entry) => "host_seconds" in entry);
  const [host, gpu] = ["host_seconds", "measured_seconds"].map((key) => sum(onGpu, (entry) => entry[key]));
  return onGpu.length > 0 && note(`With no CUDA graph, the host takes ${timeText(host)} to launch ${timeText(gpu)} of GPU work.`);
}

function graphsView(_model, _codes, _open, { graphs, choose }) {
  const cause = (graph, field) =>
    graph.kind !== "backward" && graph[field] ? [html("div", {}, graph[field].reason), faint(shortSource(graph[field].source))] : "";
  const timeOf = (graph) => sum([...graph.kernels, ...graph.library_calls, ...graph.fallbacks], secondsOf);
  return sheet(
    html("h2", {}, counted(graphs.length, "graph")),
    note("Nothing fuses across a graph break, and each recompilation traces its function anew."),
    table(["Graph", "Time", "Compiled again because", "Ends in a graph break because"], [...graphs.entries()], ([place, graph]) => [
      link(titleOf(graph, place), () => choose(place)), timeText(timeOf(graph)), cause(graph, "recompilation"), cause(graph, "graph_break"),
    ]),
  );
}

function costsView(model, _codes, open) {
  const launchLink = (launch) => html("div", {}, link(launch.name, () => open(launch)));
  const byName = new Map();
  for (const launch of model.launches) {
    const key = launch.list === "kernels" ? launch.name : JSON.stringify([launch.name, launch.entry.sources]);
    if (!byName.has(key)) byName.set(key, { launch, count: 0, seconds: 0 });
    byName.get(key).count += 1;
    byName.get(key).seconds += secondsOf(launch.entry);
  }
  const longest = [...byName.values()].sort((a, b) => b.seconds - a.seconds);
  return sheet(
    html("h2", {}, "Refusals and fallbacks"),
    note("A refusal costs what one kernel might have saved, and a fallback its own time."),
    html("div", { id: "losses" },
      table(["Cost", "Times", "What", "Launches", "Why", "Where"], model.losses(), (loss) => [
        timeText(loss.seconds), String(loss.count), loss.kind, loss.launches.map(launchLink), loss.why, placeOf(loss.launches[0].entry),
      ])),
    html("h2", {}, "Where the time goes"),
    hostNote(model.launches.map((launch) => launch.entry)),
    table(["Time", "Times", "", "Launch", "Where"], longest, ({ launch, count, seconds }) => [
      timeText(seconds), String(count), bar(seconds / longest[0].seconds), launchLink(launch), placeOf(launch.entry),
    ]),
  );
}

function memoryView(model, _codes, open) {
  const { steps, graph } = model;
  if (steps.length === 0) return sheet(note("This graph launches nothing."));
  const most = Math.max(1, largest(steps.map((step) => step.bytes_in_use)));
  const peak = Math.max(0, steps.findIndex((step) => step.bytes_in_use === most));
  const outline = steps.map((step, place) => `V${100 - (95 * step.bytes_in_use) / most}H${place + 1}`);
  const marker = svg("path", { stroke: "#e0a100", "stroke-width": 2, "vector-effect": "non-scaling-stroke" });
  const alive = html("div", { id: "alive" });
  function show(place) {
    const buffers = graph.buffers.filter(({ steps: [first, last] }) => first <= place && place <= last);
    const { launch, bytes_in_use } = steps[place];
    const maker = (buffer) => steps[buffer.steps[0]].launch;
    marker.setAttribute("d", `M${place + 0.5} 0V100`);
    alive.replaceChildren(
      html("h2", {}, `${sizeText(bytes_in_use)} alive ${place === peak ? "at the peak, " : ""}during `, link(launch.name, () => open(launch))),
      table(["Size", "Tensor", "Made by", "Kept until", "Where"], buffers.sort((a, b) => b.bytes - a.bytes), (buffer) => [
        sizeText(buffer.bytes), buffer.type,
        buffer.is_input ? "the forward" : link(maker(buffer).name, () => open(maker(buffer))),
        buffer.is_output ? "it is returned or saved" : steps[buffer.steps[1]].launch.name, placeOf(buffer),
      ]),
    );
  }
  function onclick(event) {
    const { left, width } = chart.getBoundingClientRect();
    show(Math.min(steps.length - 1, Math.max(0, Math.floor(((event.clientX - left) / width) * steps.length))));
  }
  const area = svg("path", { d: `M0 100${outline.join("")}V100Z`, fill: "var(--kernels)", stroke: "var(--link)", "vector-effect": "non-scaling-stroke" });
  const chart = svg("svg", { class: "chart", height: 200, viewBox: `0 0 ${steps.length} 100`, preserveAspectRatio: "none", onclick }, area, marker);
  show(peak);
  return sheet(
    html("h2", {}, `Planned memory at each launch, up to ${sizeText(graph.peak_bytes)}`),
    note("Without workspaces, and without inputs that the caller keeps. Click to see what is alive."),
    chart, alive,
  );
}

function timelineView(model, _codes, open) {
  const { graph } = model;
  const whole = graph.estimated_seconds || 1;
  const stripe = (lane, list, launch, { start_seconds, estimated_seconds }) =>
    svg("rect", {
      x: `${(100 * start_seconds) / whole}%`, width: `${(100 * estimated_seconds) / whole}%`, y: 6 + 36 * lane, height: 30,
      class: "node", fill: `var(--${list})`, onclick: () => open(launch),
    }, svg("title", {}, `${list === "waits" ? "waiting for " : ""}${launch.name}: ${timeText(estimated_seconds)}`));
  const sent = model.steps.filter((step) => step.list === "collectives").map((step) => step.launch);
  const stripes = [
    model.steps.map((step) => stripe(0, step.list, step.launch, step)),
    sent.map((launch) => stripe(1, "collectives", launch, launch.entry)),
  ];
  const ends = (sources) => [...new Set([sources[0], sources.at(-1)])].map((source) => html("div", {}, faint(shortSource(source ?? ""))));
  return sheet(
    html("h2", {}, `Estimated timeline, ${timeText(graph.estimated_seconds)} in all`),
    note(`Kernels are blue, library calls grey and fallbacks red.${sent.length ? " Waits are violet, and the link is below." : ""}`),
    svg("svg", { class: "chart", height: sent.length ? 78 : 42 }, stripes),
    sent.length > 0 && [
      html("h2", {}, "Collectives"),
      table(["Start", "Collective", "Tensors", "Size", "Hidden", "Exposed", "Where"], sent, (launch) => [
        timeText(launch.entry.start_seconds), link(launch.name, () => open(launch)), String(launch.entry.tensors), sizeText(launch.entry.bytes),
        timeText(launch.entry.hidden_seconds), timeText(launch.entry.exposed_seconds), placeOf(launch.entry),
      ]),
    ],
    html("h2", {}, "Partitions for CUDA graphs"),
    table(["Launches", "CUDA graphs", "Why", "From and to"], graph.partitions, (part) => [
      String(part.launches), String(part.cuda_graphs), part.explanation, ends(part.sources),
    ]),
    html("h2", {}, "Cuts between them"),
    table(["Operator", "Why", "Where"], graph.cuts, (cut) => [shortOperator(cut.operator), cut.explanation, faint(shortSource(cut.source))]),
  );
}

function stagesView({ graph }) {
  const stages = Object.entries(graph.seconds);
  const longest = largest(stages.map(([, seconds]) => seconds)) || 1;
  return sheet(
    html("h2", {}, `Compile time, ${timeText(sum(stages, ([, seconds]) => seconds))} in all`),
    note("PyTorch's own tracing is not counted. A stage that took no time was spared by the cache."),
    table(["Stage", "Time", ""], stages, ([name, seconds]) => [name, timeText(seconds), bar(seconds / longest)]),
  );
}
