// Building the page. Text only ever enters as text nodes, so markup in a name stays text.

export const byId = (id) => document.getElementById(id);

export function element(tag, properties = {}, ...children) {
  const node = document.createElement(tag);
  const { style = {}, ...rest } = properties;
  Object.assign(node, rest);
  Object.assign(node.style, style);
  node.append(...children);
  return node;
}

export const swatch = (colour) => element("i", { className: "swatch", style: { background: colour } });

export const whole = (number) => number.toLocaleString("en");

// Rounding must not turn "very likely" into "certain", nor "a few" into "none".
export function percent(share) {
  if (share > 0 && share < 0.005) return "<1%";
  if (share < 1 && share >= 0.995) return ">99%";
  return `${Math.round(100 * share)}%`;
}

export const inWords = (label) => label.split("|").join(" or ");

export function press(buttons, isPressed) {
  [...buttons].forEach((button, index) => button.setAttribute("aria-pressed", isPressed(button, index)));
}
