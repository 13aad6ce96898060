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

addEventListener("htmx:afterRequest", ({ detail }) => {
  if (detail.xhr.status === 400) location.assign(detail.xhr.responseURL); // that page names the bad filter
  document.getElementById("offline").hidden = detail.xhr.status > 0 && detail.xhr.status < 500;
});
