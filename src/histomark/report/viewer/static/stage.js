// The slide under deep zoom. A point is (lat, lng) = (y, x) in level-0 pixels, and zoom 0 is level 0.

import { byId, element, press, whole } from "./dom.js";
import { Overlay } from "./scores.js";

const PIXELS = L.extend({}, L.CRS.Simple, { transformation: new L.Transformation(1, 0, 1, 0) });
const ZOOMS = { minZoom: -16, maxZoom: 3 };
const POWERS = [2, 5, 10, 20, 40];
const MPP_AT_1X = 10; // by convention 20x is 0.5 um a pixel
const SCALE_BAR_PX = 150;
const calm = matchMedia("(prefers-reduced-motion: reduce)");

const corners = ([x, y, width, height]) => L.latLngBounds([y, x], [y + height, x + width]);

export class Stage {
  constructor(patchPx, onDamage) {
    Object.assign(this, { patchPx, onDamage, box: null });
    this.map = L.map("map", {
      ...ZOOMS,
      crs: PIXELS,
      zoomSnap: 0.25,
      wheelPxPerZoomLevel: 90,
      keyboardPanDelta: 200,
      attributionControl: false,
      zoomControl: false,
      fadeAnimation: false,
    }).setView([0, 0], 0);
    this.map.createPane("beneath").style.zIndex = 100;
    this.layers = L.layerGroup().addTo(this.map);
    this.map.on("move zoom resize", () => this.follow());
    new ResizeObserver(() => this.map.invalidateSize()).observe(byId("map"));
    byId("overview").onpointerdown = byId("overview").onpointermove = (event) => this.steer(event);
  }

  // A zoom under way cannot be cut short, and would carry the next slide to where the last was going.
  async rest() {
    if (!this.map.getPane("mapPane").classList.contains("leaflet-zoom-anim")) return;
    await new Promise((resolve) => this.map.once("zoomend", resolve));
  }

  show(address, { box, mpp, hasImage, count }, onShown) {
    this.layers.clearLayers();
    Object.assign(this, { box, mpp, overlay: null, frame: null });
    byId("scale").hidden = byId("powers").hidden = !box;
    byId("overview").hidden = true;
    if (!box) return;
    this.offerPowers();
    this.map.invalidateSize();
    this.map.options.minZoom = ZOOMS.minZoom;
    this.fit(false);
    this.map.options.minZoom = this.map.getZoom() - 1;
    if (hasImage) this.addImage(address).once("load", () => this.addOverview(address)).once("load", onShown);
    const hollowAbove = hasImage ? Math.ceil(this.map.getZoom()) : Infinity;
    if (count) this.overlay = new Overlay({ ...ZOOMS, bounds: corners(box), hollowAbove });
    if (document.activeElement === document.body) byId("map").focus();
    this.follow();
  }

  addOverview(address) {
    const picture = element("img", { src: `${address}/overview`, alt: "The whole slide" });
    byId("overview").firstChild.replaceWith(picture);
    byId("overview").hidden = false;
    byId("overview").style.width = `${(160 * this.box[2]) / Math.max(this.box[2], this.box[3])}px`;
    // A blurred picture lies beneath, so a flight never crosses blank ground.
    L.imageOverlay(picture.src, corners(this.box), { pane: "beneath" }).addTo(this.layers);
  }

  addImage(address) {
    const finer = devicePixelRatio > 1.5 ? 1 : 0;
    return L.tileLayer(`${address}/image/{level}/{x}/{y}`, {
      ...ZOOMS,
      bounds: corners(this.box),
      level: ({ z }) => -z - finer,
      tileSize: this.patchPx >> finer,
      maxNativeZoom: -finer,
      updateWhenZooming: false,
      className: "image",
    }).on("tileerror", this.onDamage).addTo(this.layers);
  }

  paint(scores, colours) {
    this.overlay?.paint(scores, colours);
    this.overlay?.addTo(this.layers);
  }

  fit(animate = true) {
    if (this.box) this.map.fitBounds(corners(this.box), { padding: [12, 12], maxZoom: 0, animate });
  }

  flyTo(box) {
    const bounds = corners(box);
    this.frame?.removeFrom(this.layers);
    this.frame = L.rectangle(bounds, { className: "frame", interactive: false }).addTo(this.layers);
    const zoom = Math.min(1, Math.round(this.map.getBoundsZoom(bounds.pad(0.6))));
    this.map.flyTo(bounds.getCenter(), zoom, { duration: 0.7, animate: !calm.matches });
  }

  offerPowers() {
    const button = (text, title, onclick) => element("button", { title, onclick }, text);
    this.powers = (this.mpp ? POWERS : []).map((power) => {
      const zoom = Math.log2((power * this.mpp) / MPP_AT_1X);
      return Object.assign(button(`${power}×`, "", () => this.map.setZoom(zoom)), { zoom });
    });
    byId("powers").replaceChildren(
      button("−", "Zoom out", () => this.map.zoomOut()),
      button("+", "Zoom in", () => this.map.zoomIn()),
      button("Fit", "The whole slide (F)", () => this.fit()),
      ...this.powers,
    );
  }

  // Keeps the scale bar, the powers and the overview's frame true to the view.
  follow() {
    if (!this.box) return;
    const zoom = this.map.getZoom();
    press(this.powers, (button) => Math.abs(button.zoom - zoom) < 0.2);
    const perPixel = (this.mpp ?? 1) / 2 ** zoom;
    const length = roundLength(SCALE_BAR_PX * perPixel);
    const metric = length >= 1000 ? `${length / 1000} mm` : `${length} µm`;
    byId("scale-text").textContent = this.mpp ? metric : `${whole(length)} px`;
    byId("scale-bar").style.width = `${length / perPixel}px`;
    const view = this.map.getBounds(), [x, y, width, height] = this.box;
    const inset = (share) => `${100 * Math.min(1, Math.max(0, share))}%`;
    Object.assign(byId("overview-frame").style, {
      left: inset((view.getWest() - x) / width),
      right: inset((x + width - view.getEast()) / width),
      top: inset((view.getSouth() - y) / height),
      bottom: inset((y + height - view.getNorth()) / height),
    });
  }

  steer({ buttons, clientX, clientY, currentTarget }) {
    if (buttons !== 1) return;
    const area = currentTarget.getBoundingClientRect(), [x, y, width, height] = this.box;
    const across = (clientX - area.left) / area.width, down = (clientY - area.top) / area.height;
    this.map.panTo([y + down * height, x + across * width], { animate: false });
  }
}

// The longest of 1, 2, 5, 10, 20, ... that fits.
function roundLength(most) {
  const unit = 10 ** Math.floor(Math.log10(most));
  return [5, 2, 1].find((step) => step * unit <= most) * unit;
}
