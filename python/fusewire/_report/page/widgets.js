"use strict";
// Parts of the page that know nothing of reports. Text is only ever set as text.

const ROW_HEIGHT = 22;
const ROWS_OF_A_TABLE = 100;

function filled(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) element[name] = value;
    else if (value !== false) element.setAttribute(name, value);
  }
  for (const child of children.flat(2)) {
    if (child !== null && child !== false && child !== "") element.append(child);
  }
  return element;
}

const html = (tag, attributes = {}, ...children) =>
  filled(document.createElement(tag), attributes, children);
const svg = (tag, attributes = {}, ...children) =>
  filled(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
const link = (text, onclick) => html("button", { class: "link", onclick }, text);
const faint = (text) => html("span", { class: "faint" }, text);
const sum = (items, numberOf) => items.reduce((total, item) => total + numberOf(item), 0);
const largest = (numbers) => numbers.reduce((a, b) => Math.max(a, b), 0);
const counted = (count, noun) => `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;

function inUnits(number, units) {
  const [size, unit] = units.find(([least]) => number >= least) ?? units.at(-1);
  return `${Number((number / size).toPrecision(3))} ${unit}`;
}
const sizeText = (bytes) => inUnits(bytes, [[1e9, "GB"], [1e6, "MB"], [1e3, "kB"], [1, "B"]]);
const timeText = (seconds) => inUnits(seconds, [[1, "s"], [1e-3, "ms"], [1e-6, "µs"]]);

// It grows on request, so that thousands of rows cost nothing until they are wanted.
function table(headings, items, cellsOf) {
  if (items.length === 0) return html("p", { class: "faint" }, "None.");
  const body = html("tbody");
  const more = link("", () => grow());
  function grow() {
    for (const item of items.slice(body.rows.length, body.rows.length + ROWS_OF_A_TABLE)) {
      body.append(html("tr", {}, cellsOf(item).map((cell) => html("td", {}, cell))));
    }
    more.textContent = `Show more of the other ${items.length - body.rows.length}`;
    more.hidden = body.rows.length === items.length;
  }
  grow();
  const head = html("thead", {}, html("tr", {}, headings.map((text) => html("th", {}, text))));
  return html("div", {}, html("table", {}, head, body), more);
}

// A scrolling pane that draws only what is in sight. `draw` gets the top and the bottom of that.
function windowed(content, draw) {
  const element = html("div", { class: "scroller" }, content);
  const redraw = () => draw(element.scrollTop, element.scrollTop + element.clientHeight);
  element.onscroll = redraw;
  new ResizeObserver(redraw).observe(element);
  function reveal(top) {
    const isInSight = top >= element.scrollTop && top < element.scrollTop + element.clientHeight - 40;
    if (!isInSight) element.scrollTop = top - element.clientHeight / 3;
  }
  return { element, redraw, reveal };
}

// A list with a filter. `rowOf` gives an item's button, and `textOf` what the filter looks at.
function listColumn(id, title, items, rowOf, textOf) {
  let shown = items;
  const content = html("div");
  const pane = windowed(content, (top, bottom) => {
    const first = Math.max(0, Math.floor(top / ROW_HEIGHT) - 5);
    const focused = content.contains(document.activeElement) && document.activeElement.style.top;
    const rows = shown.slice(first, Math.ceil(bottom / ROW_HEIGHT) + 5).map(rowOf);
    rows.forEach((row, place) => (row.style.top = `${(first + place) * ROW_HEIGHT}px`));
    content.style.height = `${shown.length * ROW_HEIGHT}px`;
    content.replaceChildren(...rows);
    rows.find((row) => row.style.top === focused)?.focus({ preventScroll: true });
  });
  function filter(event) {
    const wanted = event.target.value.toLowerCase();
    shown = items.filter((item) => textOf(item).toLowerCase().includes(wanted));
    pane.element.scrollTop = 0;
    pane.redraw();
  }
  const search = html("input", { type: "search", placeholder: "Filter", "aria-label": `Filter ${title}`, oninput: filter });
  return {
    element: html("section", { id, class: "column" }, html("header", {}, title, search), pane.element),
    show(chosen, isLinked) {
      content.style.height = `${shown.length * ROW_HEIGHT}px`;
      const place = shown.includes(chosen) ? shown.indexOf(chosen) : shown.findIndex(isLinked);
      if (place >= 0) pane.reveal(place * ROW_HEIGHT);
      pane.redraw();
    },
  };
}

const BOX = { width: 168, height: 22, across: 180, down: 42 };

// Each node lies below all that it needs, and near them. They come in an order that they can run in.
function layOut(nodes) {
  const spots = nodes.map(() => ({ layer: 0, x: 0, users: [] }));
  nodes.forEach((node, id) => {
    for (const need of node.needs) {
      spots[id].layer = Math.max(spots[id].layer, spots[need].layer + 1);
      spots[need].users.push(id);
    }
  });
  // What is needed late moves down to its first user, or all parameters would crowd the top.
  for (const spot of [...spots].reverse()) {
    if (spot.users.length > 0) spot.layer = spot.users.reduce((first, user) => Math.min(first, spots[user].layer), Infinity) - 1;
  }
  const layers = [];
  spots.forEach((spot, id) => (layers[spot.layer] ??= []).push(id));
  layers.forEach((layer) => {
    const pull = (id) => (nodes[id].needs.length ? sum(nodes[id].needs, (need) => spots[need].x) / nodes[id].needs.length : 1e9);
    layer.sort((a, b) => pull(a) - pull(b)).forEach((id, place) => (spots[id].x = 12 + place * BOX.across));
  });
  spots.forEach((spot) => (spot.y = 12 + spot.layer * BOX.down));
  return spots;
}

// A node has `needs`, a `label`, a `tip`, a `colour`, `isLinked()` and `choose()`.
function graphColumn(id, title, nodes) {
  const spots = layOut(nodes);
  const size = { width: largest(spots.map((s) => s.x)) + BOX.across, height: largest(spots.map((s) => s.y)) + BOX.down };
  const drawing = svg("svg", size);
  function edge(from, to) {
    const [x, y, endX] = [from.x + BOX.width / 2, from.y + BOX.height, to.x + BOX.width / 2];
    const bend = Math.min(90, 30 * (to.layer - from.layer - 1));
    return `M${x} ${y}C${x + bend} ${y + 16} ${endX + bend} ${to.y - 16} ${endX} ${to.y}`;
  }
  const pane = windowed(drawing, (top, bottom) => {
    const { scrollLeft, clientWidth } = pane.element;
    const isInSight = (spot) =>
      spot.y > top - 200 && spot.y < bottom + 200 && spot.x > scrollLeft - 400 && spot.x < scrollLeft + clientWidth + 200;
    const edges = [];
    const boxes = [];
    nodes.forEach((node, place) => {
      const spot = spots[place];
      for (const need of node.needs) {
        if (isInSight(spot) || isInSight(spots[need])) edges.push(edge(spots[need], spot));
      }
      if (!isInSight(spot) || node.isHidden) return;
      const box = { x: spot.x, y: spot.y, width: BOX.width, height: BOX.height, rx: 4, fill: node.colour };
      const label = node.label.length > 24 ? `${node.label.slice(0, 23)}…` : node.label;
      boxes.push(
        svg("rect", { ...box, class: node.isLinked() ? "node linked" : "node", onclick: node.choose }, svg("title", {}, node.tip)),
        svg("text", { x: spot.x + 5, y: spot.y + 15 }, label),
      );
    });
    drawing.replaceChildren(svg("path", { class: "edge", d: edges.join("") }), ...boxes);
  });
  return {
    element: html("section", { id, class: "column" }, html("header", {}, title), pane.element),
    show() {
      const place = nodes.findIndex((node) => node.isLinked());
      if (place >= 0) pane.reveal(spots[place].y);
      pane.redraw();
    },
  };
}
