// Keeps a page up to date, and shows confirmations as dialogs. Every page also works without it.

/** After this long without an answer, a page says that it is not current. */
const PATIENCE_MS = 5000;

let timer = 0;
/** Rises with each update, so that a late answer never replaces a newer one. */
let turn = 0;

/** @param {string} id */
const part = (id) => /** @type {HTMLElement} */ (document.getElementById(id));
const dialog = () => /** @type {HTMLDialogElement} */ (part("dialog"));

/**
 * @param {string} address
 * @param {RequestInit} [options]
 * @returns {Promise<{status: number, page: Document | null, message: string}>}
 */
async function load(address, options) {
  try {
    const response = await fetch(address, options);
    const text = await response.text();
    const page = new DOMParser().parseFromString(text, "text/html");
    if (!page.getElementById("page")) return { status: response.status, page: null, message: text };
    return { status: response.status, page, message: page.getElementById("message")?.textContent ?? "" };
  } catch {
    return { status: 0, page: null, message: "podless ui does not answer. Is it still running?" };
  }
}

/**
 * Makes `old` look like `fresh`. Elements stay where they can, and with them the focus and what was scrolled or typed.
 * @param {Element} old
 * @param {Element} fresh
 */
function morph(old, fresh) {
  if (old.isEqualNode(fresh)) return;
  for (const name of new Set([...old.getAttributeNames(), ...fresh.getAttributeNames()])) {
    const value = fresh.getAttribute(name);
    if (name === "open" || value === old.getAttribute(name)) continue;
    if (value === null) old.removeAttribute(name);
    else old.setAttribute(name, value);
  }
  /** @param {Element} element */
  const key = (element) => `${element.tagName}#${element.id}`;
  const spare = Map.groupBy(old.children, key);
  const wanted = [...fresh.childNodes].map((child) => {
    if (!(child instanceof Element)) return child;
    const kept = spare.get(key(child))?.shift();
    if (kept) morph(kept, child);
    return kept ?? child;
  });
  const stays = new Set(wanted);
  for (const child of [...old.childNodes]) if (!stays.has(child)) child.remove();
  let next = old.firstChild;
  for (const child of wanted) {
    if (child === next) next = child.nextSibling;
    else old.insertBefore(child, next);
  }
}

/** @param {string} why Empty if the page is current. */
function markStale(why) {
  const text = why && `Not current: this is how things were at ${part("page").dataset.read}. ${why}`;
  if (part("stale").textContent !== text) part("stale").textContent = text;
  part("stale").hidden = !why;
}

async function update() {
  clearTimeout(timer);
  if (document.hidden || part("page").dataset.pace === "0") return;
  const mine = ++turn;
  const slow = setTimeout(() => mine === turn && markStale("The store is slow to answer."), PATIENCE_MS);
  const { status, page, message } = await load(location.href);
  clearTimeout(slow);
  if (mine !== turn) return;
  const fresh = page?.getElementById("page");
  const hasData = !document.querySelector("#page #message");
  if (page && fresh && (status < 500 || !hasData)) {
    const focused = document.activeElement;
    morph(part("page"), fresh);
    // A row that has moved loses the focus.
    if (focused instanceof HTMLElement && focused !== document.activeElement) focused.focus({ preventScroll: true });
    document.title = page.title;
    markStale("");
  } else {
    markStale(page ? `The store cannot be read: ${message}` : message);
  }
  timer = setTimeout(update, Number(part("page").dataset.pace));
}

/** @param {string} text */
function toast(text) {
  part("toast").replaceChildren(Object.assign(document.createElement("span"), { textContent: text }));
}

/** @param {Awaited<ReturnType<typeof load>>} answer */
function showInDialog({ page, message }) {
  const card = page?.getElementById("card");
  dialog().close();
  if (!card) return toast(message);
  dialog().replaceChildren(card);
  dialog().showModal();
}

/** @param {HTMLFormElement} form */
function fields(form) {
  return new URLSearchParams(
    [...new FormData(form)].map(([name, value]) => [name, String(value)]).filter(([, it]) => it),
  );
}

/** @param {HTMLFormElement} form */
function filter(form) {
  history.replaceState(null, "", `./?${fields(form)}`.replace(/\?$/, ""));
  clearTimeout(timer);
  timer = setTimeout(update, 150);
}

document.addEventListener("click", async (event) => {
  const target = event.target instanceof Element ? event.target.closest("a, button") : null;
  if (target?.id === "theme") {
    const style = document.documentElement.dataset;
    const isDark = style.theme ? style.theme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
    style.theme = isDark ? "light" : "dark";
    localStorage.setItem("theme", style.theme);
  } else if (target?.matches("dialog [data-close]")) {
    event.preventDefault();
    dialog().close();
  } else if (target instanceof HTMLAnchorElement && target.matches("[data-confirm]")) {
    event.preventDefault();
    showInDialog(await load(target.href));
  }
});

document.addEventListener("submit", async (event) => {
  const form = /** @type {HTMLFormElement} */ (event.target);
  if (form.id === "filter") {
    event.preventDefault();
    filter(form);
  } else if (dialog().contains(form)) {
    event.preventDefault();
    event.submitter?.setAttribute("disabled", "");
    const answer = await load("./act", { method: "POST", body: fields(form) });
    if (answer.status === 200) {
      dialog().close();
      toast(answer.message);
    } else {
      showInDialog(answer);
    }
    await update();
  }
});

document.addEventListener("input", ({ target }) => {
  if (target instanceof HTMLInputElement && target.form?.id === "filter") filter(target.form);
});
document.addEventListener("visibilitychange", update);
addEventListener("pageshow", ({ persisted }) => {
  timer = setTimeout(update, persisted ? 0 : Number(part("page").dataset.pace));
});
document.documentElement.dataset.theme = localStorage.getItem("theme") ?? "";
