// Sends the pages' forms, and redraws the parts marked data-live from the server's HTML. It holds no rules.

const SEARCH_DELAY_MS = 120;
const STOPPED = "The viewer does not answer. Run `pi-memory ui` again, and open its new address.";
const one = (selector, within = document) => within.querySelector(selector);
const all = (selector, within = document) => [...within.querySelectorAll(selector)];
const toast = one("#toast");
let redrawing = new AbortController();
let searchTimer;

/** Show a message, with an Undo button if it comes with the number of an act. */
function say(message, { undo = "", failed = false } = {}) {
  one("p", toast).textContent = message;
  one("input", toast).value = undo;
  one("form", toast).hidden = !undo;
  toast.classList.toggle("failed", failed);
}

async function send(address, options) {
  try {
    const reply = await fetch(address, options);
    return { type: reply.headers.get("content-type") ?? "", text: await reply.text() };
  } catch {
    return { type: "", text: STOPPED };
  }
}

/** Whether a text or a choice is other than the page brought it. */
function isChanged(field) {
  if (!field.options) return field.value !== field.defaultValue;
  return field.selectedIndex !== Math.max(0, [...field.options].findIndex((option) => option.defaultSelected));
}

/** The form of the opened entry, if it holds changes that are not saved. */
function draft() {
  const form = one("#entry-text")?.form;
  return form && all("textarea, select", form).some(isChanged) ? form : null;
}

/** Drop a draft, if there is one. False if the user would rather keep it. */
function discardDraft() {
  if (draft() && !confirm("Discard what you typed?")) return false;
  draft()?.reset();
  return true;
}

/** Load a page and put its live parts in place, keeping the focus, the selection and a draft. */
async function redraw(address, options = {}) {
  redrawing.abort();
  const { signal } = (redrawing = new AbortController());
  const { type, text } = await send(address, { ...options, signal });
  if (signal.aborted) return;
  const page = new DOMParser().parseFromString(text, "text/html");
  if (!type.includes("html") || one("#error", page)) {
    return say(one("#error", page)?.textContent ?? text, { failed: true });
  }
  const focused = document.activeElement;
  const items = all(".item, .rows > li");
  const position = items.findIndex((item) => item.contains(focused));
  const selected = all("#list [name=id]:checked").map((box) => box.id);
  for (const part of all("[data-live]")) {
    if (!part.contains(draft())) part.replaceWith(page.getElementById(part.id));
  }
  for (const box of all("#list [name=id]")) box.checked = selected.includes(box.id);
  countSelected();
  if (document.activeElement !== focused) {
    const next = all(".item, .rows > li")[position];
    const target = document.getElementById(focused.id) ?? (next && one("a, button", next)) ?? one("main");
    target.focus({ preventScroll: true });
  }
}

function goTo(address) {
  history.replaceState(null, "", address);
  return redraw(address);
}

/** Post a change. If it is refused, the form stays as it was typed. */
async function change(form, body) {
  const text = one("#entry-text", form);
  // Only what was changed is sent: the text is shown masked, and another may have changed the rest.
  if (text) for (const field of all("textarea, select", form)) if (!isChanged(field)) body.delete(field.name);
  if (form.matches("#change-one") && !discardDraft()) return;
  const reply = await send(form.getAttribute("action"), { method: "POST", body });
  const { error, version, said, undo } = reply.type.includes("json") ? JSON.parse(reply.text) : { error: reply.text };
  const refusal = one(".refusal", form);
  if (refusal) refusal.textContent = error ?? "";
  if (version) form.elements.version.value = version;
  if (error) return refusal || say(error, { failed: true });
  if (text) text.defaultValue = text.value;
  form.reset();
  form.closest("dialog")?.close();
  await redraw(location.href);
  say(said, { undo });
}

function countSelected() {
  const every = one("#select-all");
  if (!every) return;
  const count = all("#list [name=id]:checked").length;
  every.checked = count === all("#list [name=id]").length;
  every.indeterminate = count > 0 && !every.checked;
  one("#list output").value = count ? `${count} selected` : "Select all";
}

function search() {
  const address = new URL(location.href);
  address.searchParams.set("q", one("#search").value);
  address.searchParams.delete("page");
  goTo(address);
}

function searchSoon(event) {
  if (event.target.id !== "search" || event.isComposing) return;
  clearTimeout(searchTimer);
  searchTimer = setTimeout(search, SEARCH_DELAY_MS);
}

async function follow(link) {
  if (!discardDraft()) return;
  const opened = one(".opened a")?.id;
  await goTo(link.href);
  if (link.id === "close-panel") document.getElementById(opened)?.focus();
  else one("#entry-text")?.focus();
}

document.addEventListener("input", searchSoon);
document.addEventListener("compositionend", searchSoon);

document.addEventListener("change", ({ target }) => {
  if (target.id === "select-all") for (const box of all("#list [name=id]")) box.checked = target.checked;
  countSelected();
});

document.addEventListener("submit", async (event) => {
  const { target: form, submitter } = event;
  if (submitter?.formMethod === "dialog") return;
  event.preventDefault();
  if (form.matches(".search")) return search();
  if (form.ariaBusy) return;
  const body = new URLSearchParams(new FormData(form, submitter));
  form.ariaBusy = "true";
  await (form.matches(".prompt") ? redraw(form.action, { method: "POST", body }) : change(form, body));
  form.ariaBusy = null;
});

document.addEventListener("click", async (event) => {
  const { target } = event;
  for (const menu of all(".menu[open]")) menu.open = menu.contains(target);
  const control = target.closest("a, button");
  if (control?.matches("[data-in-place]") && !(event.ctrlKey || event.metaKey || event.shiftKey)) {
    event.preventDefault();
    follow(control);
  } else if (control?.dataset.opens) {
    document.getElementById(control.dataset.opens).showModal();
  } else if (control?.dataset.copy) {
    const copied = await navigator.clipboard.writeText(control.dataset.copy).then(() => "Copied", () => "Run");
    say(`${copied}: ${control.dataset.copy}`);
  } else if (control?.matches("#toast > button")) {
    say("");
  }
});

document.addEventListener("keydown", (event) => {
  const { key, target } = event;
  if (event.isComposing || (one("dialog[open]") && key !== "Enter")) return;
  if (key === "Escape") {
    const menu = one(".menu[open] summary");
    (menu ?? one("#close-panel"))?.click();
    menu?.focus();
  } else if (target.matches("textarea")) {
    const sends = target.id === "prompt" ? !event.shiftKey : event.ctrlKey || event.metaKey;
    if (key !== "Enter" || !sends) return;
    event.preventDefault();
    target.form.requestSubmit();
  } else if (key === "Enter" && target.matches("#list [type=checkbox]")) {
    event.preventDefault(); // or the browser would press the form's first button, which moves entries
    target.closest("li")?.querySelector("a.words").click();
  } else if (!target.matches("#search, select") && !(event.ctrlKey || event.metaKey || event.altKey)) {
    const rows = all(".rows a.words, .lineage a");
    const at = rows.findIndex((link) => link.closest("li").contains(target));
    const next = { "/": one("#search"), j: rows[at + 1], k: rows[at - 1] }[key];
    if (next) event.preventDefault();
    next?.focus();
    if (key === "x" && at >= 0) one("[type=checkbox]", rows[at].closest("li"))?.click();
    if (key === "u" && !one("form", toast).hidden) one("form", toast).requestSubmit();
  }
});

window.addEventListener("beforeunload", (event) => {
  if (draft() || one("dialog[open] textarea")?.value) event.preventDefault();
});
