"use strict";

const form = document.getElementById("filters");
const list = document.getElementById("list");
const more = document.getElementById("more");
const tiles = document.querySelectorAll(".tile");
const FIRST = Number(list.dataset.shown);
const STEP = 100;
const FIRST_MEMBERS = 10;
let limit = FIRST;

// In the page, a cause's other findings follow it. Here they move inside it.
const entries = [];
for (const node of list.children) {
  const entry = { node, id: node.dataset.id, keys: JSON.parse(node.dataset.keys), members: [] };
  (node.className === "member" ? entries.at(-1).members : entries).push(entry);
}
for (const entry of entries) {
  const texts = [entry, ...entry.members].flatMap(({ keys }) => Object.values(keys).flat());
  entry.words = texts.join(" ").toLowerCase();
}

// Most cards wait as text in a <noscript>. That text is the report's own, already escaped.
function built(entry) {
  if (entry.node.localName === "noscript") {
    const node = document.createElement("div");
    node.innerHTML = entry.node.textContent;
    node.dataset.id = entry.id;
    entry.node = node;
  }
  return entry.node;
}

function showMembers(entry, count) {
  const box = built(entry).querySelector(".members");
  const shown = entry.members.filter((member, n) => n < count || member.isLinked);
  box.replaceChildren(...shown.map(built));
  box.nextElementSibling.hidden = shown.length === entry.members.length;
}

function entryAround(node) {
  return entries.find((entry) => entry.node.contains(node));
}

function show() {
  const { text, ...wanted } = Object.fromEntries(new FormData(form));
  const words = text.toLowerCase().split(/\s+/);
  const chosen = Object.entries(wanted).filter(([, value]) => value);
  const matches = entries.filter(
    (entry) =>
      chosen.every(([name, value]) => entry.keys[name]?.includes(value)) &&
      words.every((word) => entry.words.includes(word)),
  );
  const shown = matches.slice(0, limit);
  list.replaceChildren(...shown.map(built));
  const total = matches.length.toLocaleString("en");
  document.getElementById("count").textContent = matches.length
    ? `Showing ${shown.length.toLocaleString("en")} of ${total}`
    : entries.length
      ? "Nothing matches."
      : "No causes.";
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

// report.html#<id> opens a cause or a finding, by its id or a former one.
function openLinked() {
  const id = location.hash.slice(1);
  if (!id || document.getElementById(id)) return;
  filterBy({ text: id });
  const isNamed = ({ keys }) => keys.ids.includes(id);
  const entry = entries.find((each) => isNamed(each) || each.members.some(isNamed));
  if (!entry) return;
  const member = entry.members.find(isNamed);
  if (member) {
    member.isLinked = true;
    showMembers(entry, FIRST_MEMBERS);
    built(member).firstElementChild.open = true;
  }
  built(entry).firstElementChild.open = true;
  built(member ?? entry).scrollIntoView({ block: "nearest" });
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
  if (target.matches(".members + button")) {
    showMembers(entryAround(target), target.previousElementSibling.children.length + STEP);
  }
});
list.addEventListener(
  "toggle",
  ({ target }) => {
    if (target.querySelector(".members:empty")) showMembers(entryAround(target), FIRST_MEMBERS);
  },
  { capture: true }, // it does not bubble
);
addEventListener("hashchange", openLinked);

show();
openLinked();
