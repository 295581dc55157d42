// The views in which source, operators and launches select each other.

const MOST_NAMES = 12;

function namesOf(names) {
  const more = names.length > MOST_NAMES ? `\nand ${names.length - MOST_NAMES} more` : "";
  return names.slice(0, MOST_NAMES).join("\n") + more;
}

function factsOf({ list, entry }) {
  const when = (isThere, text) => (isThere ? text() : "");
  const facts = {
    Kind: { kernels: "generated kernel", library_calls: "library call", fallbacks: "fallback to PyTorch", collectives: "collective" }[list],
    Why: entry.reason,
    Tiling: when(entry.tiling, () => `${entry.tiling} (${entry.device})`),
    Bytes: when("bytes" in entry, () => sizeText(entry.bytes)),
    Ranks: when(entry.ranks, () => `${entry.ranks}, for ${counted(entry.tensors, "tensor")}`),
    Registers: when(entry.registers, () => `${entry.registers}, and ${sizeText(entry.spilled_bytes)} spilled`),
    Estimated: timeText(entry.estimated_seconds) + when("exposed_seconds" in entry, () => `, ${timeText(entry.exposed_seconds)} exposed`),
    Measured: when("measured_seconds" in entry, () => timeText(entry.measured_seconds)),
    Bandwidth: when("share_of_copy" in entry, () => `${Math.round(100 * entry.share_of_copy)}% of a copy's`),
    Operators: [...new Set(entry.operators.map(shortOperator))].join(", "),
    Modules: namesOf(entry.modules),
    Source: namesOf(entry.sources.map(shortSource)),
  };
  const given = Object.entries(facts).filter(([, text]) => text);
  return html("dl", {}, given.map(([name, text]) => [html("dt", {}, name), html("dd", {}, text)]));
}

function detailOf(model, codes, choose) {
  const [launch, ...others] = model.linkedLaunches;
  if (model.chosen === null) return [html("p", { class: "faint" }, "Choose a line, an operator or a launch.")];
  if (!launch) return [html("p", { class: "faint" }, "It launches nothing: it is a view, a size, or not needed.")];
  const refusal = (refused) => {
    const other = refused.pair.find((each) => each !== launch);
    const cost = refused.estimated_seconds > 0 ? ` One kernel might save ${timeText(refused.estimated_seconds)}.` : "";
    return html("p", { class: "refusal" }, link(other.name, () => choose(other)), `: ${reasonOf(refused)}.${cost}`);
  };
  const distinct = [...new Map(others.map((other) => [other.name, other])).values()].slice(0, MOST_NAMES);
  return [
    html("h2", { id: "launch-name" }, launch.name),
    factsOf(launch),
    others.length > 0 && [
      html("h2", {}, `${others.length} more from this choice`),
      distinct.map((other) => html("div", {}, link(other.name, () => choose(other)))),
    ],
    launch.refusals.length > 0 && [html("h2", {}, "Not fused with"), launch.refusals.map(refusal)],
    launch.list === "kernels" && [html("h2", {}, "Generated code"), html("pre", {}, codes[launch.entry.code])],
  ];
}

// `columnsOf` gets a function that makes a change of the selection into a handler.
function linkedView(model, codes, columnsOf) {
  const detail = html("div", { class: "scroller padded" });
  const selecting = (change) => () => {
    change();
    shown();
  };
  const columns = columnsOf(selecting);
  function shown() {
    columns.forEach((column) => column.show(model.chosen, (item) => model.isLinked(item)));
    detail.replaceChildren(html("div", {}, detailOf(model, codes, (launch) => selecting(() => model.selectLaunch(launch))()).flat()));
    detail.scrollTop = 0;
  }
  const last = html("section", { id: "detail", class: "column" }, html("header", {}, "Details"), detail);
  return { element: html("div", { class: "columns" }, columns.map((column) => column.element), last), shown };
}

function explorerView(model, codes) {
  const row = (item, onclick, title, ...parts) => {
    const state = item === model.chosen ? "chosen" : model.isLinked(item) ? "linked" : "";
    return html("button", { class: `row ${state}`, onclick, title, disabled: !onclick && "" }, parts);
  };
  const part = (kind, text) => html("span", { class: kind }, text);
  const lines = model.graph.listing.flatMap((line, place, all) =>
    all[place - 1]?.file === line.file ? [line] : [{ heading: line.file, text: "" }, line],
  );
  return linkedView(model, codes, (selecting) => {
    const lineRow = (line) =>
      line.heading
        ? html("div", { class: "row file", title: line.heading }, part("main", shortSource(line.heading)))
        : row(line, line.sources ? selecting(() => model.selectLine(line)) : null, line.text,
            part("fixed faint", String(line.number).padStart(4)), part("main", line.text));
    const operationRow = (operation) =>
      row(operation, selecting(() => model.selectOperations(operation, [operation])),
        `${operation.operator} ${operation.result}\n${operation.module}`,
        part("main", shortOperator(operation.operator)), part("aside faint", operation.module || operation.result));
    const launchRow = (launch) =>
      row(launch, selecting(() => model.selectLaunch(launch)), launch.name,
        html("span", { class: "tag", style: `background: var(--${launch.list})` }),
        part("main", launch.name), part("fixed faint", timeText(secondsOf(launch.entry))));
    return [
      listColumn("source", "Source", lines, lineRow, (line) => line.text),
      listColumn("operators", "Operators", model.operations, operationRow, (each) => `${each.operator} ${each.module}`),
      listColumn("launches", "Launches", model.launches, launchRow, (each) => [each.name, ...each.entry.modules].join(" ")),
    ];
  });
}

function graphView(model, codes) {
  return linkedView(model, codes, (selecting) => {
    const before = model.operations.map((operation) => ({
      needs: operation.needs,
      isHidden: operation.operator === "output" && operation.launches.length === 0,
      label: shortOperator(operation.operator),
      tip: [operation.operator, operation.result, operation.module, operation.source].filter(Boolean).join("\n"),
      colour: `var(--${operation.launches[0]?.list ?? "paper"})`,
      isLinked: () => model.linked.has(operation),
      choose: selecting(() => model.selectOperations(operation, [operation])),
    }));
    const after = model.steps.map(({ list, needs, launch }) => ({
      needs,
      label: list === "waits" ? "wait" : launch.name,
      tip: [launch.name, ...launch.entry.modules.slice(0, MOST_NAMES)].join("\n"),
      colour: `var(--${list})`,
      isLinked: () => model.linked.has(launch),
      choose: selecting(() => model.selectLaunch(launch)),
    }));
    return [graphColumn("before", "Before fusion", before), graphColumn("after", "After fusion", after)];
  });
}
