"use strict";

const form = document.getElementById("filters");
const list = document.getElementById("list");
const more = document.getElementById("more");
const tiles = document.querySelectorAll(".tile");
const FIRST = Number(list.dataset.shown);
const STEP = 100;
let limit = FIRST;

const entries = [...list.children].map((node) => {
  const { id, backend, status, check, operator, text } = node.dataset;
  const words = [id, backend, check, operator, text].join(" ").toLowerCase();
  return { node, id, backend, status, check, operators: operator.split("|"), words };
});

// Most findings wait as text in a <noscript>. That text is the report's own, already escaped.
function built(entry) {
  if (entry.node.localName === "noscript") {
    const node = document.createElement("div");
    node.innerHTML = entry.node.textContent;
    node.dataset.id = entry.id;
    entry.node = node;
  }
  return entry.node;
}

function show() {
  const wanted = Object.fromEntries(new FormData(form));
  const words = wanted.text.toLowerCase().split(/\s+/);
  const matches = entries.filter(
    (entry) =>
      ["backend", "status", "check"].every((key) => !wanted[key] || entry[key] === wanted[key]) &&
      (!wanted.operator || entry.operators.includes(wanted.operator)) &&
      words.every((word) => entry.words.includes(word)),
  );
  const shown = matches.slice(0, limit);
  list.replaceChildren(...shown.map(built));
  const total = matches.length.toLocaleString("en");
  document.getElementById("count").textContent = matches.length
    ? `Showing ${shown.length.toLocaleString("en")} of ${total}`
    : entries.length
      ? "No finding matches."
      : "No findings.";
  more.hidden = shown.length === matches.length;
  for (const tile of tiles) tile.ariaPressed = tile.dataset.status === wanted.status;
}

function refilter() {
  limit = FIRST;
  show();
}

function filterBy(values) {
  for (const field of form.elements) if (field.name) field.value = values[field.name] ?? "";
  refilter();
}

async function copy(button) {
  const text = button.nextElementSibling;
  let copied = true;
  try {
    await navigator.clipboard.writeText(text.textContent);
  } catch {
    // A page served over plain HTTP has no navigator.clipboard.
    getSelection().selectAllChildren(text);
    copied = document.execCommand("copy");
  }
  button.textContent = copied ? "Copied" : "Selected";
  setTimeout(() => (button.textContent = "Copy"), 1500);
}

// report.html#<id> opens that finding, so that one can be pointed out.
function openLinked() {
  const entry = entries.find((each) => `#${each.id}` === location.hash);
  if (!entry) return;
  filterBy({ text: entry.id });
  built(entry).firstElementChild.open = true;
}

form.addEventListener("input", refilter);
form.addEventListener("submit", (event) => event.preventDefault());
form.addEventListener("reset", (event) => {
  event.preventDefault();
  filterBy({});
});
more.addEventListener("click", () => {
  limit += STEP;
  show();
});
for (const tile of tiles) {
  tile.addEventListener("click", () => {
    form.elements.status.value = tile.ariaPressed === "true" ? "" : tile.dataset.status;
    refilter();
  });
}
for (const button of document.querySelectorAll(".family button")) {
  button.ariaExpanded = false; // they start open, for a reader without scripts
  button.addEventListener("click", () => (button.ariaExpanded = button.ariaExpanded !== "true"));
}
document.addEventListener("click", ({ target }) => {
  if (target.matches(".copy")) copy(target);
  if (target.matches("a[data-backend]")) filterBy(target.dataset);
});
addEventListener("hashchange", openLinked);

show();
openLinked();
