// What every form does: show each fault beside its field, keep what was typed, and be sent once. faults.py is the other half.

const all = (selector, within = document) => [...within.querySelectorAll(selector)];
const make = (tag, properties) => Object.assign(document.createElement(tag), properties);
const fieldOf = (form, name) => all("input:not([type=hidden]), select, textarea", form).find((field) => field.name === name);
// The plan beside the GPUs is not inside the form that it answers.
const formOf = (element) => document.getElementById(element.closest("[data-answers]")?.dataset.answers) ?? element.closest("form");

// Faults

function clearFault(field) {
  document.getElementById(field.getAttribute("aria-describedby"))?.remove();
  field.removeAttribute("aria-describedby");
  field.removeAttribute("aria-invalid");
}

let faultsShown = 0;
function placeFaults() {
  for (const line of all("[data-fault]")) {
    const form = formOf(line), field = form && fieldOf(form, line.dataset.fault);
    if (!field) continue;
    clearFault(field);
    const fault = make("small", { id: `fault-${++faultsShown}`, className: "fault", role: "alert" });
    fault.append(...line.lastElementChild.childNodes);
    field.after(fault);
    field.setAttribute("aria-invalid", "true");
    field.setAttribute("aria-describedby", fault.id);
    if (line.closest(".outcome")) form.querySelector("[aria-invalid]").focus();
    line.remove();
  }
}

document.addEventListener("htmx:beforeSwap", ({ detail: { requestConfig, shouldSwap } }) => {
  if (shouldSwap && requestConfig.elt.matches("form")) all("[aria-invalid]", requestConfig.elt).forEach(clearFault);
});
document.addEventListener("htmx:afterSettle", placeFaults);

// A refusal can offer values that would get past it. They are only filled in and previewed.
document.addEventListener("click", ({ target }) => {
  if (!target.dataset.fills) return;
  const form = formOf(target);
  for (const [name, value] of Object.entries(JSON.parse(target.dataset.fills))) {
    Object.assign(form.elements[name], { value }).dispatchEvent(new Event("input", { bubbles: true }));
  }
  form.requestSubmit();
});

// A form whose request got no answer says so where its answer would have gone.
for (const failure of ["htmx:sendError", "htmx:responseError"]) {
  document.addEventListener(failure, ({ detail: { elt, target } }) => {
    if (elt.tagName !== "FORM") return;
    target.replaceChildren(make("p", { className: "fault", textContent: "The server did not answer. Try again when it is back." }));
    target.inert = false;
  });
}

// A long form's answer would land out of sight.
document.addEventListener("htmx:afterSwap", ({ target }) => target.matches(".outcome, #draft") && target.scrollIntoView({ block: "nearest" }));

// Previews

// A plan cannot be confirmed once the fields above it have changed.
let edits = 0;
document.addEventListener("input", ({ target }) => {
  if (!target.form || target.closest(".outcome")) return;
  target.form.dataset.touched = "";
  if (target.ariaInvalid) clearFault(target);
  const outcome = target.form.querySelector(".outcome");
  if (target.closest("[data-previews]") || outcome?.querySelector(".refusal, [name=previewed]")) outcome.replaceChildren();
  if (target.closest("#wish")) [edits, document.getElementById("preview").inert] = [edits + 1, true];
});
document.addEventListener("htmx:beforeRequest", ({ detail: { elt, xhr } }) => {
  const asked = edits;
  if (elt.id === "wish") xhr.addEventListener("loadend", () => (document.getElementById("preview").inert &&= asked !== edits));
});

// Sending once

// The server can answer between the halves of a double click. The second would then send the form again, or press the
// button that has appeared under the pointer.
document.addEventListener("click", (event) => event.detail > 1 && event.target.closest("form button") && event.preventDefault(), true);

// A form that stays on its page once it has done its work is emptied.
document.addEventListener("done", ({ target: form }) => {
  form.reset();
  delete form.dataset.touched;
});

// Keeping what was typed

// A form whose answer would take the place of someone's work asks first.
document.addEventListener("htmx:confirm", (event) => {
  const { replaces } = event.target.dataset;
  if (replaces && document.querySelector(`#${replaces} form[data-touched]`) && !confirm("Start again, and lose the work below?")) event.preventDefault();
});

const keyOf = (form) => {
  const name = (each) => each.getAttribute("action") ?? each.getAttribute("id");
  return `${name(form)} ${all("form").filter((each) => name(each) === name(form)).indexOf(form)}`;
};
const formWith = (key) => all("form").find((form) => keyOf(form) === key);

// When a refresh draws part of the page anew, a form that is in use takes the place of its blank twin.
document.addEventListener("refreshing", () => {
  const focused = document.activeElement;
  const inUse = all("main form:not(.act)").filter((form) => form.matches("[data-touched], :focus-within, :has(.outcome > *)"));
  const keys = inUse.map(keyOf);
  queueMicrotask(() => {
    for (const [place, form] of inUse.entries()) {
      if (form.isConnected) continue;
      formWith(keys[place])?.replaceWith(form);
      htmx.process(form);
      if (form.contains(focused)) focused.focus({ preventScroll: true });
    }
  });
});

// What was typed also outlasts a reload, Back, and signing in again. It stays in this tab, and holds no secret.
const KEPT = "select, textarea, input:not([type=hidden], [type=password], [type=file]), [data-basis]";
const keptIn = (form) => all(KEPT, form).filter((field) => !field.closest(".outcome"));
const isChoice = (field) => ["checkbox", "radio"].includes(field.type);
const nameOf = (field) => (isChoice(field) ? `${field.name}=${field.value}` : field.name);
const shelf = () => `${document.body.dataset.user} ${location.pathname}${location.search}`;
let signingIn = false, finished = false;

document.addEventListener("htmx:beforeOnLoad", ({ detail: { xhr } }) => {
  const onward = xhr.getResponseHeader("HX-Redirect");
  signingIn ||= Boolean(onward?.startsWith("/sign-in"));
  finished ||= Boolean(onward) && !signingIn;
});

// A form that has done its work cannot be sent again while the next page loads.
document.addEventListener("htmx:beforeRequest", (event) => finished && event.preventDefault());
addEventListener("pageshow", () => (finished = false));

addEventListener("pagehide", () => {
  const typedIn = (form) => Object.fromEntries(keptIn(form).map((field) => [nameOf(field), isChoice(field) ? field.checked : field.value]));
  const forms = all("main form[data-touched]").map((form) => [keyOf(form), typedIn(form)]);
  // These hold a form that came as an answer, which the server would not draw again.
  const parts = all("[data-kept]").map((part) => [part.id, part.innerHTML]);
  if (forms.length && !finished) sessionStorage.setItem(shelf(), JSON.stringify({ forms, parts, signingIn }));
});

function restore() {
  const kept = JSON.parse(sessionStorage.getItem(shelf()));
  sessionStorage.removeItem(shelf());
  if (!kept || (performance.getEntriesByType("navigation")[0].type === "navigate" && !kept.signingIn)) return;
  const csrf = document.querySelector("[name=csrf]")?.value;
  for (const [id, innerHTML] of kept.parts) {
    const part = Object.assign(document.getElementById(id), { innerHTML });
    for (const outcome of all(".outcome", part)) outcome.replaceChildren();
    for (const field of all("[name=csrf]", part)) field.value = csrf;
  }
  for (const [key, typed] of kept.forms) {
    const form = formWith(key);
    if (!form) continue;
    form.dataset.touched = "";
    for (const field of keptIn(form).filter((each) => nameOf(each) in typed)) field[isChoice(field) ? "checked" : "value"] = typed[nameOf(field)];
  }
}

restore();
