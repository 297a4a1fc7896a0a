"use strict";

const form = document.getElementById("filters");
const list = document.getElementById("list");
const more = document.getElementById("more");
const notice = document.getElementById("notice");
const checks = document.getElementById("checks");
const pick = document.getElementById("pick");
const tiles = document.querySelectorAll(".tile");
const FIRST = Number(list.dataset.shown);
const STEP = 100;
const FIRST_MEMBERS = 10;
const FIELDS = ["text", "priority", "owner", "backend", "status", "operator"];
const PLACES = [...document.querySelectorAll("main > section, #discoveries")].map(({ id }) => id);
const GROUPS = {
  regressed: "New and regressed, by priority",
  new: "New and regressed, by priority",
  known: "Known, by priority",
  fixed: "Fixed",
  pending: "Pending",
};

// The view is the form's values and these two. The address always says all of it.
let limit = FIRST;
let opened = new Set();

// In the page, a cause's other findings follow it. Here they move inside it.
const entries = [];
const entryOf = new WeakMap();
for (const node of list.children) {
  const entry = { node, id: node.dataset.id, ...JSON.parse(node.dataset.keys), members: [] };
  entry.sightings = entry.sightings.map(([backend, check, operators, isOpen]) => {
    return { backend, check, operators, isOpen };
  });
  if (node.className === "member") entry.cause = entries.at(-1);
  (entry.cause?.members ?? entries).push(entry);
  entryOf.set(node, entry);
}
const everything = entries.flatMap((entry) => [entry, ...entry.members]);
for (const entry of entries) {
  const named = [entry, ...entry.members].flatMap((each) => [each.ids, each.formerIds, each.text]);
  const seen = entry.sightings.map(({ backend, check, operators }) => [backend, check, operators]);
  const texts = [entry.status, entry.priority, entry.owner, named, seen];
  entry.words = texts.flat(3).join(" ").toLowerCase();
  entry.memberLimit = FIRST_MEMBERS;
}

// Most cards wait as text in a <noscript>. That text is the report's own, already escaped.
function built(entry) {
  if (entry.node.localName === "noscript") {
    const node = document.createElement("div");
    node.innerHTML = entry.node.textContent;
    node.dataset.id = entry.id;
    entry.node = node;
    entryOf.set(node, entry);
  }
  return entry.node;
}

// Filters

function filters() {
  const data = new FormData(form);
  const values = Object.fromEntries(FIELDS.map((name) => [name, data.get(name) ?? ""]));
  return { ...values, check: data.getAll("check") };
}

function hasStatus(entry, status) {
  if (status === "news") return entry.status === "new" || entry.status === "regressed";
  return status === "open" ? entry.status !== "fixed" : !status || entry.status === status;
}

function matches(entry, { text, priority, owner, backend, status, operator, check }) {
  const mustFail = status && status !== "fixed"; // a cause may be fixed on one backend only
  const fits = (sighting) =>
    (!backend || sighting.backend === backend) &&
    (!operator || sighting.operators.includes(operator)) &&
    (!check.length || check.includes(sighting.check)) &&
    (!mustFail || sighting.isOpen);
  return (
    hasStatus(entry, status) &&
    (!priority || entry.priority === priority) &&
    (!owner || entry.owner === owner) &&
    entry.sightings.some(fits) &&
    text.toLowerCase().split(/\s+/).every((word) => entry.words.includes(word))
  );
}

// Drawing

function showMembers(entry) {
  const box = built(entry).querySelector(".members");
  if (!box) return;
  const shown = entry.members.filter((member, n) => n < entry.memberLimit || opened.has(member));
  box.replaceChildren(...shown.map(built));
  for (const member of shown) member.node.firstElementChild.open = opened.has(member);
  box.nextElementSibling.hidden = shown.length === entry.members.length;
}

function showTiles(wanted) {
  for (const tile of tiles) {
    const { status } = tile.dataset;
    const own = entries.filter((entry) => matches(entry, { ...wanted, status }));
    const high = own.filter((entry) => entry.priority === "high").length;
    tile.className = `tile ${status} ${own.length ? "" : "none"}`;
    tile.querySelector("b").textContent = own.length.toLocaleString("en");
    tile.querySelector("small").textContent = high ? `${high.toLocaleString("en")} high` : "";
    tile.ariaPressed = status === wanted.status;
  }
}

function show() {
  const wanted = filters();
  const found = entries.filter((entry) => opened.has(entry) || matches(entry, wanted));
  const shown = found.filter((entry, n) => n < limit || opened.has(entry));
  list.replaceChildren(...shown.map(built));
  shown.forEach((entry, n) => {
    entry.node.firstElementChild.open = opened.has(entry);
    if (opened.has(entry)) showMembers(entry);
    const group = GROUPS[entry.status];
    if (group === GROUPS[shown[n - 1]?.status]) delete entry.node.dataset.group;
    else entry.node.dataset.group = group;
  });
  const counts = [shown, found].map(({ length }) => length.toLocaleString("en"));
  const otherwise = entries.length ? "Nothing matches." : "No causes.";
  const count = document.getElementById("count");
  count.textContent = found.length ? `Showing ${counts.join(" of ")}` : otherwise;
  more.hidden = shown.length === found.length;
  pick.textContent = wanted.check.join(", ") || "All checks";
  showTiles(wanted);
}

function showChecks(isOpen) {
  checks.hidden = !isOpen;
  pick.ariaExpanded = isOpen;
}

function say(sentences) {
  notice.textContent = sentences.join(" ");
  notice.hidden = !sentences.length;
}

// The address: #ID, #SECTION, or any view as #backend=xla&check=values&check=gradient&id=ID

function address(place) {
  const query = new URLSearchParams();
  for (const [name, values] of Object.entries(filters())) {
    for (const value of [values].flat()) if (value) query.append(name, value);
  }
  for (const entry of opened) {
    if (!entry.members.some((member) => opened.has(member))) query.append("id", entry.id);
  }
  if (limit !== FIRST) query.append("shown", limit);
  if (place) query.append("at", place);
  return `#${String(query).replace(/^(id|at)=([\w-]+)$/, "$2")}`;
}

function parsed(hash) {
  const text = hash.slice(1);
  if (!text || text.includes("=")) return new URLSearchParams(text);
  return new URLSearchParams(`${PLACES.includes(text) ? "at" : "id"}=${text}`);
}

function keepViewInLinks() {
  for (const link of document.querySelectorAll("nav a")) {
    link.dataset.place ??= link.hash.slice(1);
    link.href = address(link.dataset.place);
  }
}

// Typing a word, or asking for more, is one step of the history and not many.
function remember(step = "") {
  const isSameStep = step && history.state?.step === step;
  history[isSameStep ? "replaceState" : "pushState"]({ step }, "", address());
  keepViewInLinks();
}

// Gives a sentence for each value that this report does not have.
function setFilters(query) {
  const missed = [];
  for (const name of FIELDS) {
    const [field, value] = [form.elements[name], query.get(name) ?? ""];
    field.value = value;
    if (field.value !== value) {
      missed.push([name, value]);
      field.value = "";
    }
  }
  const wanted = new Set(query.getAll("check"));
  for (const box of checks.querySelectorAll("input")) box.checked = wanted.delete(box.value);
  missed.push(...[...wanted].map((value) => ["check", value]));
  return missed.map(([name, value]) => `This report has no ${name} “${value}” to filter by.`);
}

// Gives what a reader should know of the link, if anything.
function openLinked(id) {
  const current = everything.find(({ ids }) => ids.includes(id));
  const entry = current ?? everything.find(({ formerIds }) => formerIds.includes(id));
  if (!entry) {
    return JSON.parse(list.dataset.dropped).includes(id)
      ? [`${id} was dropped: it did not fail again, and never became a cause.`]
      : [`No cause or finding in this report has the id ${id}.`];
  }
  opened.add(entry.cause ?? entry).add(entry);
  const said = current ? [] : [`${id} is now ${entry.id}.`];
  const fits = matches(entry.cause ?? entry, filters());
  return fits ? said : [...said, `${entry.id} no longer fits these filters, and is shown anyway.`];
}

// The links that stay in the page whatever the view, so that the history can name one by position.
const fixedLinks = [...document.querySelectorAll('a[href^="#"]:not(#list *)')];

// Scrolls to a card, a section or the notice, and gives the keyboard what is to be read first there.
function goTo(target) {
  const isCard = entryOf.has(target);
  const isFiltered = target.id === "causes" && Object.values(filters()).flat().some(Boolean);
  const card = isCard ? target : isFiltered ? list.firstElementChild : null;
  if (!card) target.tabIndex = -1;
  target.scrollIntoView();
  (card?.querySelector("summary") ?? target).focus({ preventScroll: true });
}

function followAddress() {
  const query = parsed(location.hash);
  const focused = document.activeElement;
  showChecks(false);
  opened = new Set();
  limit = Math.max(FIRST, Number(query.get("shown")) || 0);
  const said = [...setFilters(query), ...query.getAll("id").flatMap(openLinked)];
  say(said);
  show();
  keepViewInLinks();
  const linked = [...opened].at(-1)?.node;
  // The notice stands where the reader is taken.
  if (linked && said.length) linked.querySelector(".body").prepend(notice);
  else list.before(notice);
  const place = PLACES.includes(query.get("at")) ? document.getElementById(query.get("at")) : null;
  const target = place ?? linked ?? (said.length ? notice : null);
  const leftBy = fixedLinks[history.state?.leftBy];
  if (leftBy?.offsetParent) leftBy.focus({ preventScroll: true }); // the browser scrolls back itself
  else if (target) goTo(target);
  else focused.focus({ preventScroll: true }); // drawing the list has taken the focus from a card
}

// What a reader does

function refilter(step) {
  const wanted = filters();
  limit = FIRST;
  opened = new Set([...opened].filter((entry) => matches(entry.cause ?? entry, wanted)));
  say([]);
  list.before(notice);
  show();
  remember(step);
}

// The button may be about to vanish, so the focus goes on to the first card that is new.
function extend(box, showMore) {
  const before = new Set(box.children);
  showMore();
  [...box.children].find((node) => !before.has(node))?.querySelector("summary").focus();
}

async function copy(button, text) {
  button.dataset.label ??= button.textContent;
  let copied = true;
  try {
    await navigator.clipboard.writeText(text);
  } catch {
    // A page served over plain HTTP has no navigator.clipboard.
    const area = Object.assign(document.createElement("textarea"), { value: text });
    button.after(area);
    area.select();
    copied = document.execCommand("copy");
    if (copied) area.remove();
    if (copied) button.focus();
  }
  button.textContent = copied ? "Copied" : "Selected";
  setTimeout(() => (button.textContent = button.dataset.label), 1500);
}

function toggled(card) {
  const entry = entryOf.get(card.parentNode);
  if (!entry || card.open === opened.has(entry)) return; // the address did it
  if (card.open) {
    opened.add(entry);
    showMembers(entry);
  } else {
    for (const each of [entry, ...entry.members]) opened.delete(each);
  }
  remember();
}

// Going back then returns the focus to the link. One to the present address adds no step to go back.
function noteDeparture(link) {
  const leftBy = link.href === location.href ? null : fixedLinks.indexOf(link);
  history.replaceState({ ...history.state, leftBy }, "");
}

function clicked(event) {
  const { target } = event;
  if (!checks.contains(target)) showChecks(target === pick && checks.hidden);
  const link = target.closest('a[href^="#"]');
  if (link) noteDeparture(link);
  if (target.matches(".copy")) copy(target, target.nextElementSibling.textContent);
  if (target.matches(".share, #share")) {
    copy(target, new URL(target.dataset.link ?? address(), location).href);
  }
  if (target.matches(".members + button")) {
    const entry = entryOf.get(target.closest("[data-id]"));
    entry.memberLimit += STEP;
    extend(target.previousElementSibling, () => showMembers(entry));
  }
}

form.addEventListener("input", ({ target }) => refilter(target.name === "text" ? "typing" : ""));
form.addEventListener("submit", (event) => event.preventDefault());
form.addEventListener("reset", (event) => {
  event.preventDefault();
  setFilters(new URLSearchParams());
  refilter();
});
document.addEventListener("keyup", ({ key, target }) => {
  if (checks.hidden) return;
  const isInMenu = target === pick || checks.contains(target);
  if (key === "Escape" || !isInMenu) showChecks(false);
  if (key === "Escape" && isInMenu) pick.focus();
});
more.addEventListener("click", () => {
  limit += STEP;
  extend(list, show);
  remember("more");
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
document.addEventListener("click", clicked);
list.addEventListener("toggle", ({ target }) => toggled(target), { capture: true }); // no bubbling
addEventListener("popstate", followAddress); // also after a click on a link within the page

followAddress();
