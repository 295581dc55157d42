// One graph of the report with links between its parts, and what is selected among them.

const LISTS = ["kernels", "library_calls", "fallbacks", "collectives"];

const shortOperator = (name) => name.replace(/^aten\./, "").replace(/\.(default|Tensor)$/, "");
const shortSource = (source) => source.replace(/^[^:]*\//, "");
const secondsOf = (entry) => entry.measured_seconds ?? entry.estimated_seconds;

class Model {
  constructor(graph) {
    this.graph = graph;
    this.operations = graph.operations.map((operation) => ({ ...operation, launches: [] }));
    this.byList = {};
    for (const list of LISTS) {
      this.byList[list] = graph[list].map((entry) => {
        const name = entry.name ?? entry.kind ?? shortOperator(entry.operator);
        const launch = { list, entry, name, refusals: [] };
        for (const place of entry.operations) this.operations[place].launches.push(launch);
        return launch;
      });
    }
    this.steps = graph.timeline.map((step) => ({
      ...step,
      launch: this.byList[step.list === "waits" ? "collectives" : step.list][step.place],
    }));
    // Those inside control flow have no step.
    this.launches = [...new Set([...this.steps.map((step) => step.launch), ...Object.values(this.byList).flat()])];
    this.refusals = graph.refusals.map((refusal) => ({
      ...refusal,
      pair: refusal.kernels.map((place) => this.byList.kernels[place]),
    }));
    for (const refusal of this.refusals) refusal.pair.forEach((launch) => launch.refusals.push(refusal));
    this.select(null, [], []);
  }

  select(chosen, operations, launches) {
    this.chosen = chosen;
    this.linked = new Set([...operations, ...launches]);
    this.linkedSources = new Set(operations.map((operation) => operation.source));
    this.linkedLaunches = this.launches.filter((launch) => this.linked.has(launch));
  }

  // For a line, an operation or a launch.
  isLinked(item) {
    return this.linked.has(item) || (item.sources ?? []).some((source) => this.linkedSources.has(source));
  }

  selectOperations(chosen, operations) {
    this.select(chosen, operations, operations.flatMap((operation) => operation.launches));
  }

  selectLine(line) {
    this.selectOperations(line, this.operations.filter((operation) => line.sources.includes(operation.source)));
  }

  selectLaunch(launch) {
    this.select(launch, launch.entry.operations.map((place) => this.operations[place]), [launch]);
  }

  // Refusals and fallbacks, with the equal ones of repeated layers counted together. Costliest first.
  losses() {
    const groups = new Map();
    function add(kind, launches, why, seconds) {
      const key = JSON.stringify([kind, why, launches.map((launch) => [launch.name, launch.entry.sources])]);
      if (!groups.has(key)) groups.set(key, { kind, launches, why, count: 0, seconds: 0 });
      groups.get(key).count += 1;
      groups.get(key).seconds += seconds;
    }
    for (const refusal of this.refusals) add("Not fused", refusal.pair, reasonOf(refusal), refusal.estimated_seconds);
    for (const launch of this.byList.fallbacks) add("Run by PyTorch", [launch], launch.entry.reason, secondsOf(launch.entry));
    return [...groups.values()].sort((a, b) => b.seconds - a.seconds);
  }
}

// The name of a buffer means nothing without the IR.
const reasonOf = (refusal) => refusal.explanation.replace(/ \(b\d+\)/, "");
