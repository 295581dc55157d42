// Chooses a graph and a view.

const VIEWS = {
  Explore: explorerView,
  Graph: graphView,
  Costs: costsView,
  Memory: memoryView,
  Timeline: timelineView,
  "Compile time": stagesView,
  "All graphs": graphsView,
};

function summaryOf(graph) {
  return (
    `${counted(graph.operators, "operator")} became ${counted(graph.kernels.length, "kernel")}, ` +
    `${counted(graph.library_calls.length, "library call")} and ${counted(graph.fallbacks.length, "fallback")}. ` +
    `Estimated time ${timeText(graph.estimated_seconds)}, planned peak ${sizeText(graph.peak_bytes)}.`
  );
}

function start({ graphs, codes, no_graph }) {
  const [chooser, tabs, summary, view] = ["graphs", "tabs", "summary", "view"].map((id) => document.getElementById(id));
  const models = [];
  let current = "Explore";
  function choose(place) {
    chooser.selectedIndex = place;
    show("Costs");
  }
  function show(name) {
    const model = (models[chooser.selectedIndex] ??= new Model(graphs[chooser.selectedIndex]));
    const open = (launch) => {
      model.selectLaunch(launch);
      show("Explore");
    };
    current = name;
    for (const tab of tabs.children) tab.setAttribute("aria-current", tab.textContent === name);
    summary.textContent = summaryOf(model.graph);
    const made = VIEWS[name](model, codes, open, { graphs, choose });
    view.replaceChildren(made.element);
    view.scrollTop = 0;
    made.shown();
  }
  if (graphs.length === 0) {
    chooser.hidden = true;
    summary.textContent = no_graph;
    return;
  }
  filled(chooser, { onchange: () => show(current) }, graphs.map((graph, place) => html("option", {}, titleOf(graph, place))));
  filled(tabs, {}, Object.keys(VIEWS).map((name) => html("button", { onclick: () => show(name) }, name)));
  show(current);
}

start(JSON.parse(document.getElementById("data").textContent));
