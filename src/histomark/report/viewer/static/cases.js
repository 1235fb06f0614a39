// The list of cases. Only the rows in sight exist, so its length costs nothing.

import { byId, element, inWords, percent, swatch, whole } from "./dom.js";

const ROW_PX = 30;
const CHARACTER_PX = 7;
const naturally = new Intl.Collator("en", { numeric: true }).compare;

export class CaseList {
  constructor(study, onChoose) {
    Object.assign(this, { study, onChoose, chosen: null, order: 0, reversed: false, redraw: 0 });
    this.all = study.cases.map((record, id) => describe(record, id, study.classes));
    this.all.sort((a, b) => naturally(a.name, b.name));
    this.orders = orders(study.classes, this.all.some((item) => item.label));
    byId("sort").append(...this.orders.map(({ name }) => element("option", {}, name)));
    byId("sort").onchange = ({ target }) => this.sort(target.selectedIndex, false);
    byId("search").oninput = () => this.arrange();
    byId("search").onkeydown = ({ key, target }) => {
      if (key === "Enter" && this.shown.length) onChoose(this.shown[0]);
      if (key === "Enter" || key === "Escape") target.blur();
    };
    byId("columns").append(
      ...["Case", "Label", "Predicted", "P"].map((name, order) => {
        const onclick = () => this.sort(order, this.order === order && !this.reversed);
        return element("button", { onclick, title: `Sort by ${this.orders[order].name}` }, name);
      }),
    );
    // On the list itself, as a row may be redrawn between the press and the release.
    byId("rows").onclick = ({ clientY, currentTarget }) => {
      const item = this.shown[Math.floor((clientY - currentTarget.getBoundingClientRect().top) / ROW_PX)];
      if (item) onChoose(item);
    };
    for (const [key, least] of [["label", 6], ["predicted", 5]]) {
      const longest = this.all.reduce((most, item) => Math.max(most, item[key].length), least);
      document.body.style.setProperty(`--${key}-width`, `${Math.min(longest, 10) * CHARACTER_PX}px`);
    }
    byId("cases").onscroll = () => this.draw();
    new ResizeObserver(() => this.draw()).observe(byId("cases"));
    this.arrange();
  }

  sort(order, reversed) {
    Object.assign(this, { order, reversed });
    byId("sort").selectedIndex = order;
    this.arrange();
  }

  arrange() {
    const words = byId("search").value.toLowerCase().split(/\s+/);
    const { compare, probability } = this.orders[this.order];
    this.shown = this.all.filter((item) => words.every((word) => item.text.includes(word))).sort(compare);
    if (this.reversed) this.shown.reverse();
    this.probability = probability ?? ((item) => item.confidence);
    [...byId("columns").children].forEach((button, order) => {
      button.className = order !== this.order ? "" : this.reversed ? "falling" : "rising";
    });
    const count = this.shown.length < this.all.length ? `${whole(this.shown.length)} of ` : "";
    const cases = `${count}${whole(this.all.length)} ${this.all.length === 1 ? "case" : "cases"}`;
    const synthetic = this.study.synthetic && "synthetic slides";
    byId("subtitle").textContent = [this.study.task, cases, synthetic].filter(Boolean).join(" · ");
    byId("rows").style.height = `${this.shown.length * ROW_PX}px`;
    byId("cases").scrollTop = 0;
    this.draw();
  }

  mark(item) {
    this.chosen = item;
    const list = byId("cases");
    const top = this.shown.indexOf(item) * ROW_PX;
    if (top >= 0) list.scrollTop = Math.max(Math.min(list.scrollTop, top), top + ROW_PX - list.clientHeight);
    this.draw();
  }

  step(by) {
    const item = this.shown[this.shown.indexOf(this.chosen) + by];
    if (item) this.onChoose(item);
  }

  draw() {
    const { scrollTop, clientHeight } = byId("cases");
    const first = Math.max(0, Math.floor(scrollTop / ROW_PX) - 10);
    const items = this.shown.slice(first, first + Math.ceil(clientHeight / ROW_PX) + 20);
    byId("rows").replaceChildren(...items.map((item, offset) => this.row(item, first + offset)));
  }

  row(item, place) {
    const colour = this.study.colours[item.predictedIndex];
    const marks = [item.wrong && "wrong", item.flags.length && "flagged"].filter(Boolean);
    const row = element(
      "div",
      { className: ["row", ...marks].join(" "), role: "option", style: { top: `${place * ROW_PX}px` } },
      element("span", { title: item.name }, item.name),
      element("span", { title: inWords(item.label) }, item.label || "–"),
      element("span", { title: item.predicted }, swatch(colour), item.predicted),
      element("span", {}, percent(this.probability(item))),
    );
    row.ariaSelected = item === this.chosen;
    return row;
  }
}

function describe(record, id, classes) {
  const { name, patient, slides, site, label, predicted, probabilities } = record;
  const predictedIndex = classes.indexOf(predicted);
  const labels = label ? label.split("|") : [];
  return {
    ...record,
    id,
    predictedIndex,
    labelIndex: label ? classes.indexOf(labels[0]) + labels.length / 100 : classes.length,
    confidence: probabilities[predictedIndex],
    wrong: labels.length > 0 && !labels.includes(predicted),
    text: [name, patient, ...slides, site, label, predicted].join(" ").toLowerCase(),
  };
}

// The first four are the list's columns. Sorting is stable, so ties stay in the order of their names.
function orders(classes, labelled) {
  const errors = (a, b) => b.wrong - a.wrong || b.confidence - a.confidence;
  return [
    { name: "name", compare: () => 0 },
    { name: "label", compare: (a, b) => a.labelIndex - b.labelIndex },
    { name: "prediction", compare: (a, b) => a.predictedIndex - b.predictedIndex },
    { name: "confidence", compare: (a, b) => a.confidence - b.confidence },
    ...(labelled ? [{ name: "confident errors first", compare: errors }] : []),
    { name: "flagged first", compare: (a, b) => b.flags.length - a.flags.length },
    ...classes.map((name, index) => {
      const probability = (item) => item.probabilities[index];
      return { name: `probability of ${name}`, probability, compare: (a, b) => probability(b) - probability(a) };
    }),
  ];
}
