// What every page does: stay current, say when it cannot, and show times as ages. live.py is the other half.

const $ = (selector) => document.querySelector(selector);
const all = (selector) => [...document.querySelectorAll(selector)];

const SILENCE_MS = 8000; // the stream speaks every two seconds
const RECONNECT_MS = 2000;
const UNPROMPTED_MS = 15000; // some changes, such as a hold running out, raise no event

const skewMs = document.body.dataset.now * 1000 - Date.now();
const UNITS = [[86400, "d"], [3600, "h"], [60, "min"], [1, "s"]];

function showAges() {
  for (const time of all("time")) {
    const seconds = (Date.now() + skewMs - Date.parse(time.dateTime)) / 1000;
    const [size, unit] = UNITS.find(([size]) => Math.abs(seconds) >= size) ?? [];
    const span = `${Math.floor(Math.abs(seconds) / size)} ${unit}`;
    const age = !unit ? "just now" : seconds > 0 ? `${span} ago` : `in ${span}`;
    if (time.textContent !== age) time.textContent = age;
  }
}

let stream, watchdog, timer;
let refreshing = false, wanted = false, notBefore = 0;
const healthy = { stream: true, refresh: true };

function report(part, works) {
  healthy[part] = works;
  const live = healthy.stream && healthy.refresh;
  $("#lost").hidden = live;
  Object.assign($("#pulse"), { hidden: false, className: `pulse ${live ? "good" : "warn"}`, textContent: live ? "Live" : "Offline" });
}

function schedule() {
  clearTimeout(timer);
  if (refreshing || document.hidden) return;
  const idleMs = healthy.refresh ? ($("[data-poll-ms]")?.dataset.pollMs ?? UNPROMPTED_MS) : RECONNECT_MS;
  timer = setTimeout(refresh, Math.max(wanted ? 0 : idleMs, notBefore - performance.now()));
}

function refreshSoon() {
  wanted = true;
  schedule();
}

const digests = () => all("[data-digest]").map((region) => region.dataset.digest).join(" ");

async function refresh() {
  [refreshing, wanted] = [true, false];
  const began = performance.now();
  const headers = { "X-Regions": digests() };
  await htmx.ajax("GET", location.href, { source: "#pulse", swap: "none", headers }).catch(() => {});
  // What previews a form asks again at these.
  htmx.trigger(document.body, "refreshed");
  if (digests() !== headers["X-Regions"]) htmx.trigger(document.body, "redrawn");
  // However busy the site, one page must not keep a server to itself.
  notBefore = performance.now() + Math.max(250, 4 * Math.min(performance.now() - began, 2500));
  refreshing = false;
  schedule();
}

function listen() {
  stream?.close();
  clearTimeout(watchdog);
  if (document.hidden) return; // a browser has few connections to share among its tabs
  const retryIn = (ms) => {
    clearTimeout(watchdog);
    watchdog = setTimeout(() => (report("stream", false), listen()), ms);
  };
  stream = new EventSource("/stream");
  stream.onopen = refreshSoon; // for whatever happened while nobody listened
  stream.onmessage = ({ data }) => {
    report("stream", true);
    retryIn(SILENCE_MS);
    if (data !== "quiet") refreshSoon();
  };
  stream.onerror = () => {
    stream.close();
    retryIn(RECONNECT_MS);
    refreshSoon(); // if the session has ended, this leads to the sign-in page
  };
  retryIn(SILENCE_MS);
}

if ($("[data-digest]")) {
  listen();
  document.addEventListener("visibilitychange", listen);
  $("#pulse").addEventListener("htmx:afterRequest", ({ detail }) => report("refresh", Boolean(detail.successful)));
  $("#pulse").addEventListener("htmx:beforeOnLoad", () => {
    $("#gone").replaceChildren();
    htmx.trigger(document.body, "refreshing");
  });
}

// A region that is replaced keeps the keyboard's place and its lists' scroll positions.
const restorations = [];
document.addEventListener("htmx:oobBeforeSwap", ({ detail: { target } }) => {
  const before = [...target.querySelectorAll("a, button, [tabindex]")];
  const states = before.map((each) => [each === document.activeElement, each.getAttribute("href"), each.tagName === "UL" && each.scrollTop]);
  restorations.push(() => {
    const after = [...document.getElementById(target.id).querySelectorAll("a, button, [tabindex]")];
    states.forEach(([focused, href, scrollTop], place) => {
      if (focused) (href ? after.find((each) => each.getAttribute("href") === href) : after[place])?.focus({ preventScroll: true });
      if (scrollTop && after[place]) after[place].scrollTop = scrollTop;
    });
  });
});
document.addEventListener("htmx:afterSettle", () => {
  for (const restore of restorations.splice(0)) restore();
  titleCells();
  showAges();
});

// On a phone a table has no head, and each cell shows its column's title.
function titleCells() {
  for (const cell of all("table.folds td:not([data-title])")) cell.dataset.title = cell.closest("table").rows[0].cells[cell.cellIndex].textContent;
}

document.addEventListener("keydown", (event) => {
  if (event.key === "/" && $("#search") && !event.target.matches("input, textarea, select")) {
    event.preventDefault();
    $("#search").focus();
  } else if (event.key === "Escape") {
    $(".menu")?.removeAttribute("open");
    $("#hits")?.replaceChildren();
  } else if (event.target.closest("form.search") && event.key in { ArrowDown: 0, ArrowUp: 0 }) {
    event.preventDefault();
    const stops = all("#search, #hits a");
    stops[stops.indexOf(event.target) + (event.key === "ArrowDown" ? 1 : -1)]?.focus();
  }
});
document.addEventListener("click", ({ target }) => target.closest(".menu") || $(".menu")?.removeAttribute("open"));

// A draft is stored nowhere, so it is saved from the page.
document.addEventListener("click", ({ target }) => {
  const { saves, savesField, as } = target.dataset;
  if (!as) return;
  const href = URL.createObjectURL(new Blob([saves ?? target.form.elements[savesField].value]));
  Object.assign(document.createElement("a"), { href, download: as }).click();
  URL.revokeObjectURL(href);
});

const openNamedTray = () => document.getElementById(location.hash.slice(1))?.closest("details")?.setAttribute("open", "");
addEventListener("hashchange", openNamedTray);
openNamedTray();
titleCells();
showAges();
setInterval(showAges, 1000);
