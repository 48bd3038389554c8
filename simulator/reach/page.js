"use strict";
const byId = (id) => document.getElementById(id);
const details = JSON.parse(byId("details").textContent);
const grid = byId("grid");
const [spans, heads] = [...grid.tHead.rows].map((row) => [...row.cells].slice(1));
const rows = [...grid.querySelectorAll("tbody tr:not(.group)")];
let marked = [];

function paragraph(text, className = "") {
  return Object.assign(document.createElement("p"), { textContent: text, className });
}

function show(cell) {
  marked.forEach((each) => each.classList.remove("on"));
  marked = cell ? [cell, cell.parentNode.cells[0], heads[cell.cellIndex - 1]] : [];
  marked.forEach((each) => each.classList.add("on"));
  const panel = byId("detail");
  panel.hidden = !cell;
  if (!cell) return;
  const { reach, reasons, caveats } = details[cell.dataset.n];
  panel.replaceChildren(
    paragraph(`${marked[1].title} \u2192 ${marked[2].title}: ${reach}`),
    ...reasons.map((text) => paragraph(`${text[0].toUpperCase()}${text.slice(1)}.`)),
    ...caveats.map((text) => paragraph(`But ${text}.`, "faint")),
  );
  panel.classList.toggle("high", cell.getBoundingClientRect().top > innerHeight * 0.65);
}

function step(down, right) {
  const shownRows = rows.filter((row) => !row.hidden);
  const shownHeads = heads.filter((head) => !head.hidden);
  const move = (list, from, by) => list[list.indexOf(from) + by] ?? from ?? list[0];
  const row = move(shownRows, marked[0]?.parentNode, down);
  const cell = row?.cells[move(shownHeads, marked[2], right)?.cellIndex];
  cell?.scrollIntoView({ block: "nearest", inline: "nearest" });
  show(cell);
}

function filter() {
  const [from, to] = ["from", "to"].map((id) => byId(id).value.trim().toLowerCase());
  for (const row of rows) row.hidden = !row.cells[0].title.toLowerCase().includes(from);
  for (const body of grid.tBodies) body.hidden = [...body.rows].slice(1).every((row) => row.hidden);
  for (const head of heads) {
    const hidden = !head.title.toLowerCase().includes(to);
    if (hidden === head.hidden) continue;
    head.hidden = hidden;
    for (const row of rows) row.cells[head.cellIndex].hidden = hidden;
  }
  for (const span of spans) {
    const shown = heads.filter((head) => !head.hidden && head.title.startsWith(`${span.title}/`));
    span.hidden = !shown.length;
    span.colSpan = shown.length || 1;
  }
  show(null);
}

grid.addEventListener("pointerover", (event) => show(event.target.closest("td[data-n]")));
grid.addEventListener("mouseleave", () => show(null));
grid.addEventListener("keydown", (event) => {
  const moves = { ArrowUp: [-1, 0], ArrowDown: [1, 0], ArrowLeft: [0, -1], ArrowRight: [0, 1] };
  if (!moves[event.key]) return;
  event.preventDefault();
  step(...moves[event.key]);
});
byId("filters").addEventListener("input", filter);
byId("filters").hidden = false;
