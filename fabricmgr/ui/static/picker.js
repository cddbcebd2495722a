// Choosing GPUs by hand. The hostlist field is the selection: clicks rewrite it, and the racks show what it says.
// The server reads that field for itself, so a word that is not understood here is simply passed on.

const LONGEST_IN_URL = 2000;
const MOST_IN_A_WORD = 1000;
const WORD = /^((?:[\w.-]|\[[\d,-]+\])+)(?::([\d,-]+))?$/;

const fields = () => document.getElementById("wish").elements;
const gpusIn = (element) => [...element.querySelectorAll("[data-index]")];
const everyGpu = () => gpusIn(document.getElementById("picker"));
const nodeOf = (gpu) => gpu.parentElement.dataset.node;
const isOpen = (gpu) => !gpu.ariaDisabled;
const isChosen = (gpu) => gpu.ariaPressed === "true";

// "01-03,07" gives "01", "02", "03" and "07". Anything that is not such a list gives null.
function expand(ranges) {
  const numbers = [];
  for (const range of ranges.split(",")) {
    const [, first, last = first] = range.match(/^(\d{1,9})(?:-(\d{1,9}))?$/) ?? [];
    if (!(last - first >= 0 && last - first < MOST_IN_A_WORD)) return null;
    for (let n = Number(first); n <= last; n++) numbers.push(String(n).padStart(first.length, "0"));
  }
  return numbers;
}

// "r[0-1]-n[1-2]" gives four names. A fault in it, or too many names, gives null.
function namesIn(pattern) {
  let names = [""];
  for (const [place, part] of pattern.split(/[[\]]/).entries()) {
    const endings = place % 2 ? expand(part) : [part];
    if (!endings || names.length * endings.length > MOST_IN_A_WORD) return null;
    names = names.flatMap((name) => endings.map((ending) => name + ending));
  }
  return names;
}

function contract(numbers) {
  const runs = [];
  for (const number of numbers.toSorted((a, b) => a - b)) {
    const run = runs.at(-1);
    if (run && String(Number(run.at(-1)) + 1).padStart(run[0].length, "0") === number) run[1] = number;
    else runs.push([number]);
  }
  return runs.map((run) => run.join("-")).join(",");
}

// Each node maps to its chosen indices, or to null for all of them.
function read() {
  const nodes = new Map(), others = [];
  for (const word of fields().gpus.value.split(/\s+|,(?=\s*[a-z])/i).filter(Boolean)) {
    const [, pattern, gpus] = word.match(WORD) ?? [];
    const names = pattern && namesIn(pattern), indices = gpus ? expand(gpus) : null;
    if (!names || (gpus && !indices)) others.push(word);
    else for (const node of names) nodes.set(node, indices && [...(nodes.get(node) ?? []), ...indices]);
  }
  return { nodes, others };
}

function write({ nodes, others }) {
  const groups = new Map();
  for (const [node, indices] of nodes) {
    const [, prefix, number] = node.match(/^(.*?)(\d{0,9})$/);
    const pattern = `${number ? `${prefix}#` : node}${indices ? `:${contract(indices)}` : ""}`;
    groups.set(pattern, [...(groups.get(pattern) ?? []), number]);
  }
  const words = [...groups].map(([pattern, numbers]) => pattern.replace("#", numbers[1] ? `[${contract(numbers)}]` : numbers[0]));
  fields().gpus.value = [...words.sort(), ...others].join(" ");
  fields().gpus.dispatchEvent(new Event("input", { bubbles: true }));
}

function show() {
  const nodes = new Map([...read().nodes].map(([node, indices]) => [node.toLowerCase(), indices]));
  for (const gpu of everyGpu()) {
    const indices = nodes.get(nodeOf(gpu).toLowerCase());
    // A whole node to release means the tenant's part of it. Otherwise a GPU that cannot be had shows, so that it can be unpicked.
    const whole = indices === null && (isOpen(gpu) || fields().kind.value === "allocate" || !gpusIn(gpu.parentElement).some(isOpen));
    gpu.ariaPressed = whole || Boolean(indices?.includes(gpu.dataset.index));
  }
}

function toggle(gpus, chosen) {
  const selection = read();
  for (const gpu of gpus) gpu.ariaPressed = chosen;
  for (const row of new Set(gpus.map((gpu) => gpu.parentElement))) {
    const { node } = row.dataset, indices = gpusIn(row).filter(isChosen).map((gpu) => gpu.dataset.index);
    for (const typed of selection.nodes.keys()) if (typed.toLowerCase() === node.toLowerCase()) selection.nodes.delete(typed);
    if (indices.length) selection.nodes.set(node, indices.length === gpusIn(row).length ? null : indices);
  }
  write(selection);
}

function covered(button) {
  return button.dataset.all ? gpusIn(button.closest(button.dataset.all === "rack" ? ".pick" : "[data-row]")) : [button];
}

let anchorId;
document.addEventListener("click", (event) => {
  const button = event.target.closest("#picker button");
  if (!button) return;
  const anchor = event.shiftKey && document.getElementById(anchorId);
  let gpus = covered(button);
  const chosen = !gpus.filter(isOpen).every(isChosen);
  if (anchor) {
    const order = everyGpu(), places = [...gpus, ...covered(anchor)].map((gpu) => order.indexOf(gpu));
    gpus = order.slice(Math.min(...places), Math.max(...places) + 1);
  }
  anchorId = button.id;
  gpus = gpus.filter(chosen ? isOpen : isChosen);
  if (gpus.length) toggle(gpus, chosen);
});

// Tab moves between racks, and the arrows within one.
const ARROWS = { ArrowUp: [-1, 0], ArrowDown: [1, 0], ArrowLeft: [0, -1], ArrowRight: [0, 1] };
document.addEventListener("keydown", (event) => {
  const row = event.target.closest("#picker [data-row]");
  if (!row || !(event.key in ARROWS)) return;
  event.preventDefault();
  const [down, right] = ARROWS[event.key], rows = [...row.parentElement.children];
  const buttons = rows[rows.indexOf(row) + down]?.children ?? [];
  buttons[Math.min([...row.children].indexOf(event.target) + right, buttons.length - 1)]?.focus();
});

const shownTenant = fields().tenant.value;

function address(changes = []) {
  const url = new URL(location);
  const wish = [...new FormData(document.getElementById("wish"))].filter(([name]) => name !== "csrf" && name !== "kind");
  for (const [name, value] of [...wish, ...changes]) value ? url.searchParams.set(name, value) : url.searchParams.delete(name);
  return url;
}

document.addEventListener("input", ({ target }) => {
  if (!target.closest("#wish")) return;
  const ways = ["gpus", "count", "whole_racks"];
  if (ways.includes(target.name)) for (const other of ways) if (other !== target.name) fields()[other].value = "";
  show();
  // Which GPUs can be released depends on the tenant, so one tenant's selection does not carry over to the next.
  if (target.name === "tenant" && fields().kind.value === "release") location.assign(address([["page", ""], ...(shownTenant ? [["gpus", ""]] : [])]));
  else if (address().href.length < LONGEST_IN_URL) history.replaceState(null, "", address());
});

document.addEventListener("submit", (event) => {
  if (!event.target.matches("[data-navigate]")) return;
  event.preventDefault();
  location.assign(address(new FormData(event.target, event.submitter)));
});

document.addEventListener("htmx:afterSettle", show);
show();
