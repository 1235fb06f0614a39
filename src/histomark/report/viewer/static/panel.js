// What the side panel and the readout say about a case, a slide and a tile.

import { byId, element, inWords, percent, swatch, whole } from "./dom.js";

export function describeCase(study, item) {
  byId("case-name").textContent = item.name;
  const facts = {
    Predicted: item.predicted,
    "Not ruled out": inWords(item.label_set),
    Label: inWords(item.label),
    Patient: item.patient !== item.name && item.patient,
    Site: item.site,
    Fold: item.fold,
  };
  const known = Object.entries(facts).filter(([, value]) => value);
  byId("facts").replaceChildren(...known.flatMap(([name, value]) => [element("dt", {}, name), element("dd", {}, value)]));
  byId("facts").className = item.wrong ? "wrong" : "";
  byId("flags").replaceChildren(...item.flags.map((flag) => element("p", {}, flag)));
  byId("probabilities").replaceChildren(
    ...study.classes.flatMap((name, index) => {
      const share = item.probabilities[index];
      const bar = element("div", { style: { width: `${100 * share}%`, background: study.colours[index] } });
      return [element("span", { title: name }, name), element("div", {}, bar), element("span", {}, percent(share))];
    }),
  );
}

export function describeSlide(name, address, about) {
  const size = about.hasImage && `${whole(about.box[2])} × ${whole(about.box[3])} px`;
  const facts = [size, about.mpp && `${about.mpp.toPrecision(3)} µm/px`, about.count && `${whole(about.count)} tiles`];
  byId("slide-facts").replaceChildren(...facts.filter(Boolean).map((fact) => element("span", {}, fact)));
  const hidden = !(about.hasImage && about.count);
  Object.assign(byId("qupath"), { hidden, href: `${address}/qupath`, download: `${name}.geojson` });
  notify(about.problems.join("\n"));
}

export function describeTissue(study, scores, hidden, onChange) {
  const rows = study.tissueNames.map((name, tissue) => {
    const onchange = ({ target }) => {
      hidden[target.checked ? "delete" : "add"](tissue);
      onChange();
    };
    return element(
      "label",
      { title: "Share of this slide's tiles" },
      element("input", { type: "checkbox", checked: !hidden.has(tissue), onchange }),
      swatch(study.colours[tissue]),
      element("span", {}, name),
      element("output", {}, percent(scores.share(tissue))),
    );
  });
  byId("tissue-legend").replaceChildren(...rows);
}

export function describeTile(study, scores, tile) {
  byId("readout").hidden = tile < 0;
  if (tile < 0) return;
  const tissue = scores.tissue[tile];
  const lines = [[`Attention rank ${whole(scores.count - tile)} of ${whole(scores.count)}`]];
  if (tissue >= 0) {
    const text = `${study.tissueNames[tissue]} (${percent(scores.probabilities[tissue][tile])})`;
    lines.push([swatch(study.colours[tissue]), text]);
  }
  lines.push([`x ${scores.x[tile]}, y ${scores.y[tile]}`]);
  byId("readout").replaceChildren(...lines.map((line) => element("span", {}, ...line)));
}

export function notify(message) {
  Object.assign(byId("notice"), { textContent: message, hidden: !message });
}
