// Ties the case list, the stage and the panel together.

import { CaseList } from "./cases.js";
import { byId, element, percent, press } from "./dom.js";
import { describeCase, describeSlide, describeTile, describeTissue, notify } from "./panel.js";
import { Scores } from "./scores.js";
import { Stage } from "./stage.js";

const TOP_TILES = 12;
const STOPPED = "The viewer has stopped. Run histomark view again, and open its new address.";

async function request(address, as, signal) {
  const response = await fetch(address, { signal });
  if (!response.ok) throw new Error(await response.text());
  return response[as]();
}

const study = await request("study", "json");
const slideNumbers = new Map(study.slides.map((name, number) => [name, number]));
const view = { mode: "attention", overlaid: true, hiddenTissue: new Set(), loading: new AbortController() };
const stage = new Stage(study.patchPx, () => notify("Part of the image did not arrive. Is histomark view still running?"));
const cases = new CaseList(study, chooseCase);

function chooseCase(item) {
  cases.mark(item);
  history.replaceState(null, "", `#${item.id}`);
  describeCase(study, item);
  byId("slides-heading").textContent = item.slides.length > 1 ? `${item.slides.length} slides` : "Slide";
  const buttons = item.slides.map((name) => element("button", { value: name, onclick: () => chooseSlide(name) }, name));
  byId("slides").replaceChildren(...buttons);
  chooseSlide(item.slides[0]);
}

async function chooseSlide(name) {
  press(byId("slides").children, (button) => button.value === name);
  view.loading.abort();
  const { signal } = (view.loading = new AbortController());
  const number = slideNumbers.get(name), address = `slides/${number}`;
  // Until the new slide arrives the old one is hidden, never shown beside another case's name.
  document.body.classList.add("loading");
  const [about, buffer] = await Promise.all([
    request(`${address}/about`, "json", signal),
    request(`${address}/scores`, "arrayBuffer", signal),
  ]).catch((error) => [{ count: 0, problems: [error instanceof TypeError ? STOPPED : error.message] }, new ArrayBuffer()]);
  await stage.rest();
  if (signal.aborted) return;
  about.mpp ??= study.mpps[number];
  Object.assign(view, { address, about, scores: new Scores(buffer, about.count) });
  describeSlide(name, address, about);
  describeTile(study, view.scores, -1);
  if (about.hasTissue) describeTissue(study, view.scores, view.hiddenTissue, paint);
  byId("overlay").hidden = byId("strip").hidden = !about.count;
  byId("modes").querySelector("[value=tissue]").disabled = !about.hasTissue;
  byId("top-by").disabled = !about.hasTissue;
  showTopTiles();
  stage.show(address, about, loadCrops);
  paint();
  document.body.classList.remove("loading");
}

function paint() {
  const { about, scores } = view;
  if (!about?.count) return;
  const mode = !view.overlaid ? "none" : about.hasTissue ? view.mode : "attention";
  press(byId("modes").children, (button) => button.value === mode);
  byId("attention-legend").hidden = mode !== "attention";
  byId("tissue-legend").hidden = mode !== "tissue";
  const colours = {
    attention: () => scores.attentionColours(study.attentionColours, byId("share").value / 100),
    tissue: () => scores.tissueColours(study.colours, view.hiddenTissue),
    none: () => null,
  };
  stage.paint(scores, colours[mode]());
  fade();
}

function fade() {
  stage.overlay?.setOpacity(byId("opacity").value / 100);
  for (const slider of [byId("opacity"), byId("share")]) slider.nextSibling.value = `${slider.value}%`;
}

function chooseMode(mode) {
  Object.assign(view, mode === "none" ? { overlaid: !view.overlaid } : { mode, overlaid: true });
  paint();
}

function showTopTiles() {
  const { about, scores } = view;
  if (!about.hasTissue) byId("top-by").selectedIndex = 0;
  const tissue = byId("top-by").selectedIndex ? byId("top-by").selectedIndex - 1 : null;
  const buttons = scores.top(TOP_TILES, tissue).map((tile, place) => {
    const caption = tissue === null ? `${place + 1}` : percent(scores.probabilities[tissue][tile]);
    const onclick = () => {
      press(buttons, (_, index) => index === place);
      buttons[place].scrollIntoView({ block: "nearest", inline: "nearest" });
      describeTile(study, scores, tile);
      stage.flyTo(scores.box(tile));
    };
    const picture = about.hasImage ? [element("img", { alt: "" })] : [];
    const style = { borderBottomColor: study.colours[scores.tissue[tile]] };
    const title = study.tissueNames[scores.tissue[tile]] ?? "";
    return element("button", { onclick, style, title, value: tile }, ...picture, element("span", {}, caption));
  });
  const none = element("p", { className: "quiet" }, "No tile of this slide is of that class.");
  byId("top-tiles").replaceChildren(...(buttons.length ? buttons : [none]));
}

// Called once the slide is on show, so that these small pictures never hold it up.
function loadCrops() {
  for (const picture of byId("top-tiles").querySelectorAll("img")) {
    picture.src = `${view.address}/crop/${picture.parentNode.value}`;
  }
}

// Presses the button after the pressed one, or before it.
function step(group, by) {
  const buttons = [...byId(group).querySelectorAll("button")];
  const place = buttons.findIndex((button) => button.getAttribute("aria-pressed") === "true");
  buttons.at(place < 0 && by < 0 ? -1 : (place + by) % buttons.length)?.click();
}

const KEYS = {
  j: () => cases.step(1),
  k: () => cases.step(-1),
  n: () => step("top-tiles", 1),
  p: () => step("top-tiles", -1),
  s: () => step("slides", 1),
  a: () => chooseMode("attention"),
  t: () => chooseMode("tissue"),
  h: () => chooseMode("none"),
  f: () => stage.fit(),
  "/": () => byId("search").select(),
};

document.onkeydown = (event) => {
  const action = KEYS[event.key.toLowerCase()];
  if (!action || event.ctrlKey || event.metaKey || event.altKey || event.target === byId("search")) return;
  event.preventDefault();
  action();
};
stage.map.on("mousemove", ({ latlng }) => view.scores && describeTile(study, view.scores, view.scores.at(latlng.lng, latlng.lat)));
stage.map.on("mouseout", () => describeTile(study, view.scores, -1));
byId("next").onclick = KEYS.j;
byId("previous").onclick = KEYS.k;
byId("opacity").oninput = fade;
byId("share").oninput = paint;
byId("top-by").onchange = () => {
  showTopTiles();
  loadCrops();
};
for (const button of byId("modes").children) button.onclick = () => chooseMode(button.value);

byId("title").textContent = study.title;
document.title = `${study.title} · histomark`;
byId("gradient").style.background = study.attentionGradient;
byId("top-by").append(...["attention", ...study.tissueNames].map((name) => element("option", {}, name)));
const first = cases.all.find((item) => `#${item.id}` === location.hash) ?? cases.shown[0];
if (first) chooseCase(first);
