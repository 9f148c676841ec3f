// Routing, sign-in and image upload. The URL fragment holds the route: the view and its parameters.

import { fetchJson } from "./api.js";
import { applySelectedLayer, createElement, formatCount, formatRoute } from "./components.js";
import { createEmptyState, rendererByView } from "./views.js";

const main = document.querySelector("main");
const layerSelector = document.querySelector("#layers");
const fileInput = document.querySelector("#file-input");
const dropZone = document.querySelector("#drop-zone");
const uploadById = new Map();
// Aborts the requests of the current view when the route changes.
let abortController;

async function renderRoute() {
  const isFirstRender = !abortController;
  abortController?.abort();
  abortController = new AbortController();
  const { signal } = abortController;
  const route = { view: "browse", ...Object.fromEntries(new URLSearchParams(location.hash.slice(1))) };
  for (const tab of document.querySelectorAll("nav a")) {
    tab.ariaCurrent = tab.hash === formatRoute({ view: route.view }) ? "page" : null;
  }
  main.ariaBusy = true;
  let content;
  try {
    const indexInfo = await fetchJson("index", {}, { signal });
    showIndexInfo(indexInfo);
    const renderView = rendererByView.get(route.view) ?? rendererByView.get("browse");
    content = await renderView(route, {
      indexInfo,
      upload: uploadById.get(route.upload),
      fetchJson: (path, parameters, options) => fetchJson(path, parameters, { ...options, signal }),
    });
  } catch (error) {
    const message = `${error.message.charAt(0).toUpperCase()}${error.message.slice(1)}.`;
    content = error.status === 401 ? createSignInForm() : createEmptyState(message, { role: "alert" });
  }
  if (signal.aborted) return;
  main.replaceChildren(...[content].flat(2));
  main.ariaBusy = false;
  scrollTo(0, history.state?.scrollY ?? 0);
  const focusTarget = main.querySelector("[type=password]") ?? (isFirstRender ? null : main);
  focusTarget?.focus({ preventScroll: true });
}

function showIndexInfo({ items, source, recipe, snapshot, maps: hasMaps }) {
  document.querySelector("footer").textContent =
    `${formatCount(items, "item")} from ${source} · recipe ${recipe} · snapshot ${snapshot}`;
  layerSelector.disabled = !hasMaps;
  layerSelector.title = hasMaps ? "" : "This index stores no maps";
}

function createSignInForm() {
  const tokenInput = createElement("input", { type: "password", "aria-label": "Token", required: "", autocomplete: "current-password" });
  const message = createElement("p", { class: "note", role: "alert" },
    "Enter the server's token. It is in the address that the server printed, unless you set FOVEAL_TOKEN.");
  const form = createElement("form", { class: "sign-in" },
    createElement("h1", {}, "Sign in"), message, tokenInput, createElement("button", { class: "primary" }, "Continue"));
  form.onsubmit = (event) => {
    event.preventDefault();
    const headers = { Authorization: `Bearer ${tokenInput.value.trim()}` };
    fetchJson("session", {}, { method: "POST", headers }).then(renderRoute, () => {
      message.textContent = "The token is invalid.";
    });
  };
  return form;
}

function searchByUpload(file) {
  if (!file) return;
  const uploadId = Date.now().toString(36);
  uploadById.set(uploadId, file);
  location.hash = formatRoute({ view: "search", upload: uploadId });
}

document.querySelector("#choose-file").onclick = () => fileInput.click();
fileInput.onchange = () => {
  searchByUpload(fileInput.files[0]);
  fileInput.value = "";
};
addEventListener("paste", (event) => searchByUpload(event.clipboardData.files[0]));
addEventListener("dragover", (event) => {
  if (!event.dataTransfer.types.includes("Files")) return;
  event.preventDefault();
  dropZone.hidden = false;
});
dropZone.ondragleave = () => {
  dropZone.hidden = true;
};
addEventListener("drop", (event) => {
  event.preventDefault();
  dropZone.hidden = true;
  searchByUpload(event.dataTransfer.files[0]);
});

// The server has exchanged `?token=` for a cookie. Remove it, so that no bookmark contains it.
if (location.search) history.replaceState(history.state, "", location.pathname + location.hash);

// A view is rendered asynchronously, so `renderRoute` restores the scroll position afterward.
history.scrollRestoration = "manual";
main.addEventListener("click", () => history.replaceState({ scrollY }, ""));
layerSelector.onchange = applySelectedLayer;
addEventListener("hashchange", renderRoute);
renderRoute();
