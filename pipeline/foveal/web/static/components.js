// DOM components for items. Ids and names are inserted as text or attribute values, never as HTML.

import { encodeParameters } from "./api.js";

// Falsy children are omitted, so that `condition && child` can be passed.
export function createElement(tagName, attributes = {}, ...children) {
  const element = document.createElement(tagName);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.append(...children.flat().filter(Boolean));
  return element;
}

export const formatRoute = (route) => `#${encodeParameters(route)}`;
export const formatCount = (count, noun) => `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;
export const formatDimensions = (item) => item.width && `${item.width}×${item.height}`;
const formatDecimal = (number, digitCount) => number.toFixed(digitCount).replace("-", "−");

// Formats a time as M:SS.S, or from one hour on as H:MM:SS.S.
function formatTimestamp(seconds) {
  const tenths = Math.round(seconds * 10);
  const minutes = Math.floor(tenths / 600);
  const prefix = minutes < 60 ? minutes : `${Math.floor(minutes / 60)}:${`${minutes % 60}`.padStart(2, "0")}`;
  return `${prefix}:${((tenths % 600) / 10).toFixed(1).padStart(4, "0")}`;
}

// Maps each <img> to a function that returns its URL for a layer ("" for no overlay).
const urlGetterByImage = new WeakMap();
const getSelectedLayer = () => document.querySelector("#layers :checked").value;

export function applySelectedLayer() {
  for (const image of document.querySelectorAll("main img")) {
    image.src = urlGetterByImage.get(image)(getSelectedLayer());
  }
}

// `item` is an indexed item, or the preview of an upload, which has a data URL for each layer.
export function createThumbnail(item, size) {
  // The server ignores `snapshot`. It makes the browser request new images after an update.
  const { id, snapshot } = item;
  const getUrl = (layer) => item[layer || "picture"] ?? `/api/picture?${encodeParameters({ id, layer, size, snapshot })}`;
  const image = createElement("img", { alt: "", loading: "lazy", src: getUrl(getSelectedLayer()) });
  urlGetterByImage.set(image, getUrl);
  const timeRange = item.start != null && `${formatTimestamp(item.start)} – ${formatTimestamp(item.end)}`;
  return createElement("span", { class: "thumbnail" },
    image,
    item.rank && createElement("span", { class: "badge" }, `${item.rank}`),
    item.keep && createElement("span", { class: "badge accent" }, "Keep"),
    timeRange && createElement("span", { class: "badge time-range" }, timeRange),
  );
}

// Returns a thumbnail that links to `route`, with `label` as its caption.
export function createCard(item, label = item.id, route = { view: "search", id: item.id }) {
  const value = formatCaptionValue(item);
  return createElement("figure", { class: "card" },
    createElement("a", { href: formatRoute(route), "aria-label": label }, createThumbnail(item)),
    createElement("figcaption", {},
      createElement("div", { class: "name", title: label }, createElement("bdi", { dir: "ltr" }, label)),
      value && createElement("span", {}, value),
    ),
    item.contributions && createContributionBar(item.contributions),
  );
}

function formatCaptionValue(item) {
  if ("distance" in item) return formatDecimal(item.distance, 1);
  if ("probability" in item) return `${Math.round(100 * item.probability)}%`;
  return "keep" in item ? formatDimensions(item) : null;
}

export const createLegend = (blockNames) =>
  createElement("ul", { class: "blocks legend" },
    blockNames.map((name) => createElement("li", {}, createElement("i"), name)));

// The bar has a segment for each block whose contribution to the distance is negative.
function createContributionBar(contributionByBlock) {
  const segments = Object.values(contributionByBlock).map((contribution) => {
    const segment = createElement("i");
    segment.style.flexGrow = Math.max(-100 * contribution, 0);
    return segment;
  });
  const listItems = Object.entries(contributionByBlock).map(([name, contribution]) =>
    createElement("li", {}, createElement("i"), name, createElement("span", {}, formatDecimal(contribution, 2))));
  return createElement("details", { class: "contributions" },
    createElement("summary", { "aria-label": "Contribution of each block" }, segments),
    createElement("ul", { class: "blocks" }, listItems),
  );
}
