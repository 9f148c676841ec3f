// The views of the page. A renderer takes the route and a context, and returns elements.
// The context has `indexInfo` (the body of /api/index), `fetchJson`, and `upload` (a File, if any).

import {
  createCard, createElement, createLegend, createThumbnail, formatCount, formatDimensions, formatRoute,
} from "./components.js";

const MATCH_COUNT = 24;

export const createEmptyState = (text, attributes) => createElement("p", { class: "empty", ...attributes }, text);
const createMutedText = (text) => createElement("p", { class: "note" }, text);
const createHeading = (title, subtitle, ...controls) =>
  createElement("div", { class: "heading" },
    createElement("div", {}, createElement("h1", {}, title), createMutedText(subtitle)), controls);
const createCards = (items, snapshot) => items.map((item) => createCard({ ...item, snapshot }));

// Returns a list and its "Show more" button as `elements`, and the `total` number of entries.
// `fetchPage(offset)` requests one page, and `renderPage(page)` returns that page's elements.
async function createPaginatedList(fetchPage, renderPage, attributes = { class: "grid" }) {
  const list = createElement("div", attributes);
  const button = createElement("button", { class: "show-more" }, "Show more");
  async function appendPage() {
    const page = await fetchPage(list.childElementCount);
    const newElements = renderPage(page);
    list.append(...newElements);
    button.hidden = list.childElementCount >= page.total;
    return { total: page.total, newElements };
  }
  button.onclick = async () => {
    button.disabled = true;
    try {
      const { newElements } = await appendPage();
      newElements[0]?.querySelector("a").focus();
      button.textContent = "Show more";
    } catch (error) {
      button.textContent = `Try again: ${error.message}`;
    }
    button.disabled = false;
  };
  const { total } = await appendPage();
  return { total, elements: [list, button] };
}

function createFilterForm(route) {
  const prefixInput = createElement("input", { type: "search", value: route.prefix ?? "", "aria-label": "Id prefix", placeholder: "Id prefix" });
  const labelByKind = { "": "All items", image: "Images", shot: "Shots" };
  const kindSelect = createElement("select", { "aria-label": "Kind" },
    Object.entries(labelByKind).map(([value, label]) => createElement("option", { value }, label)));
  kindSelect.value = route.kind ?? "";
  const form = createElement("form", { role: "search" }, prefixInput, kindSelect, createElement("button", {}, "Filter"));
  form.onsubmit = (event) => {
    event.preventDefault();
    location.hash = formatRoute({ ...route, prefix: prefixInput.value, kind: kindSelect.value });
  };
  return form;
}

async function renderBrowseView(route, { fetchJson }) {
  const { prefix, kind } = route;
  const { total, elements } = await createPaginatedList(
    (offset) => fetchJson("items", { offset, prefix, kind }),
    (page) => createCards(page.items, page.snapshot),
  );
  const hint = "Select an item to see its neighbors, or drop or paste an image to use it as the query.";
  return [
    createHeading(formatCount(total, "item"), hint, createFilterForm(route)),
    total ? elements : createEmptyState("No items match."),
  ];
}

async function renderSearchView(route, { fetchJson, indexInfo, upload }) {
  const parameters = { id: route.id, k: MATCH_COUNT, prefix: route.prefix, kind: route.kind };
  if (!route.id && !upload) throw new Error("uploads are discarded when the page is reloaded; select the image again");
  if (!route.id && upload.size > indexInfo.upload.bytes) {
    throw new Error(`the file exceeds the upload limit of ${indexInfo.upload.bytes / 2 ** 20} MiB`);
  }
  const { query, items: matches, snapshot } = await (route.id
    ? fetchJson("search", parameters)
    : fetchJson("search", { ...parameters, preview: true }, { method: "POST", body: upload }));
  const metadata = [formatDimensions(query), query.keyframe != null && `keyframe ${query.keyframe}`, query.name];
  return createElement("div", { class: "search" },
    createElement("aside", { class: "uncropped", "aria-label": "Query" },
      createThumbnail({ ...query, snapshot }, "large"),
      createElement("h2", {}, createElement("bdi", {}, query.id ?? upload.name)),
      createMutedText(route.id ? metadata.filter(Boolean).join(" · ") : "The server does not store uploaded images."),
      matches.length && createElement("div", { class: "block-legend" },
        createMutedText("The bar below a match shows which blocks reduced its distance. Click it for the values."),
        createLegend(Object.keys(matches[0].contributions)),
      ),
    ),
    createElement("div", {},
      createHeading("Nearest items", "A lower distance means more similar.", createFilterForm(route)),
      matches.length ? createElement("div", { class: "grid" }, createCards(matches, snapshot)) : createEmptyState("No items match."),
    ),
  );
}

async function renderConceptsView({ model, concept }, { fetchJson, indexInfo }) {
  if (concept) {
    const { elements } = await createPaginatedList(
      (offset) => fetchJson("concept", { model, concept, offset }),
      (page) => createCards(page.items, page.snapshot),
    );
    return [createHeading(concept, `Items are sorted by their probability under the model ${model}.`), elements];
  }
  const sections = await Promise.all(Object.keys(indexInfo.models).map((name) => createModelSection(name, fetchJson)));
  return [
    createHeading("Concepts", "Each concept is represented by its most probable item."),
    sections.length ? sections : createEmptyState("The index has no model. Create one with foveal train."),
  ];
}

async function createModelSection(model, fetchJson) {
  const { elements } = await createPaginatedList(
    (offset) => fetchJson("concepts", { model, offset }),
    ({ items, snapshot }) => items.map((item) =>
      createCard({ ...item, snapshot }, item.concept, { view: "concepts", model, concept: item.concept })),
  ).catch((error) => ({ elements: createEmptyState(`Not available: ${error.message}`) }));
  return createElement("section", {}, createElement("h3", {}, `Model ${model}`), elements);
}

async function renderDuplicatesView(route, { fetchJson }) {
  const { total, elements } = await createPaginatedList(
    (offset) => fetchJson("duplicates", { offset }),
    ({ groups, snapshot }) => groups.map(({ size, items }) => createElement("section", {},
      createElement("h3", {}, formatCount(size, "duplicate")),
      createElement("div", { class: "grid uncropped" }, createCards(items, snapshot)),
    )),
    {},
  );
  return [
    createHeading("Duplicates", `${formatCount(total, "group")}, largest first.`),
    total ? elements : createEmptyState("No duplicates were found."),
  ];
}

export const rendererByView = new Map([
  ["browse", renderBrowseView],
  ["search", renderSearchView],
  ["concepts", renderConceptsView],
  ["duplicates", renderDuplicatesView],
]);
