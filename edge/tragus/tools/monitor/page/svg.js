// Helpers for SVG elements and angles. Angles are in degrees, left positive.

export function createShape(tagName, attributes, ...children) {
  const element = document.createElementNS("http://www.w3.org/2000/svg", tagName);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.append(...children);
  return element;
}

export const getElement = id => document.getElementById(id);

// Returns the equivalent angle within 0 <= angle < 360.
export const wrapTo360 = angleDeg => ((angleDeg % 360) + 360) % 360;

export function formatAngle(angleDeg) {
  const roundedDeg = 180 - wrapTo360(180 - Math.round(angleDeg));
  if (roundedDeg % 180 === 0) return `${roundedDeg}°`;
  return `${roundedDeg > 0 ? "+" : "−"}${Math.abs(roundedDeg)}°`;
}
