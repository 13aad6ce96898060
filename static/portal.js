const actions = {
  "[data-menu]": (button) => button.setAttribute("aria-expanded", button.ariaExpanded !== "true"),
  "[data-add-row]": (button) => {
    const rows = button.closest(".rows");
    const list = rows.querySelector(".rows-list");
    list.append(rows.querySelector("template").content.cloneNode(true));
    list.lastElementChild.querySelector("input, select").focus();
  },
  "[data-remove-row]": (button) => {
    button.closest(".rows").querySelector("[data-add-row]").focus();
    button.closest(".rows-item").remove();
  },
  // data-copy holds the id of the element whose text is wanted.
  "[data-copy]": async (button) => {
    const source = document.getElementById(button.dataset.copy);
    getSelection().selectAllChildren(source);
    if (!navigator.clipboard) return; // on plain HTTP there is none, and the selection is ready for Ctrl-C
    await navigator.clipboard.writeText(source.textContent);
    button.ariaLive = "polite";
    button.lastChild.textContent = " Copied";
  },
};

addEventListener("click", ({ target }) => {
  for (const [selector, act] of Object.entries(actions)) {
    const button = target.closest(selector);
    if (button) act(button);
  }
});

// A live region holds still while someone works in it, and while nobody can see it.
const inUse = (region) =>
  region.matches(":has(:focus-visible, :active, details[open])") ||
  (!getSelection().isCollapsed && region.contains(getSelection().anchorNode));

addEventListener("htmx:beforeRequest", (event) => {
  if (event.target.matches("#live") && (document.hidden || inUse(event.target))) event.preventDefault();
});

addEventListener("htmx:beforeSwap", (event) => {
  const region = event.detail.requestConfig.elt;
  if (!region.matches("#live")) return;
  if (inUse(region)) return event.preventDefault();
  const scrolled = [...region.querySelectorAll(".table-responsive")].map((table) => table.scrollLeft);
  const restore = () =>
    region.querySelectorAll(".table-responsive").forEach((table, index) => (table.scrollLeft = scrolled[index] ?? 0));
  region.addEventListener("htmx:afterSwap", restore, { once: true });
});

// Filters that are not set stay out of the address.
addEventListener("htmx:configRequest", ({ detail: { formData } }) => {
  for (const [name, value] of [...formData]) if (value === "") formData.delete(name);
});

// Figures that could not be refreshed must not pass for current ones.
const outdated = (text) => {
  const notice = document.getElementById("outdated");
  notice.hidden = !text;
  if (notice.textContent !== text) notice.textContent = text;
  document.getElementById("live")?.classList.toggle("outdated", Boolean(text));
};
const NO_ANSWER = "The portal is not answering, so these figures may be old. It keeps trying.";
let badFilter = "";

addEventListener("htmx:sendError", () => outdated(NO_ANSWER));
addEventListener("htmx:timeout", () => outdated(NO_ANSWER));
addEventListener("htmx:beforeOnLoad", ({ target, detail: { xhr } }) => {
  const page = xhr.status >= 400 ? new DOMParser().parseFromString(xhr.responseText, "text/html") : null;
  const cause = [...(page?.querySelectorAll("[data-fault]") ?? [])].map((line) => line.textContent).join(" ");
  if (!target.matches("#live")) badFilter = xhr.status === 400 ? `${cause} The list does not follow the filters yet.` : "";
  if (xhr.status === 403 || xhr.status === 404) {
    document.getElementById("live")?.replaceChildren();
    outdated(`This can no longer be shown. ${cause}`);
  } else outdated(badFilter || (xhr.status >= 400 ? NO_ANSWER : ""));
});

// The few pages that answer a POST directly, such as a failed sign-in, are then fetched anew on Back or a reload.
history.replaceState(history.state, "");
