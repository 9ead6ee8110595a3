// The view from above. Bearing 0 is at the top, and the device rotates in the center.

import { createShape, formatAngle, getElement, wrapTo360 } from "./svg.js";

const RADIUS = 154;
const LABEL_RADIUS = 181;
const BADGE_RADIUS = 132;

const formatRotation = bearingDeg => `rotate(${-bearingDeg})`; // SVG rotates clockwise

function computePoint(bearingDeg, radius) {
  const bearingRad = bearingDeg * Math.PI / 180;
  return { x: -radius * Math.sin(bearingRad), y: -radius * Math.cos(bearingRad) };
}

export function drawScale() {
  const shapes = [RADIUS, RADIUS / 2].map(radius => createShape("circle", { class: "gridline", r: radius }));
  for (let bearingDeg = 0; bearingDeg < 360; bearingDeg += 10) {
    const hasLabel = bearingDeg % 30 === 0;
    const tickPath = `M0 ${-RADIUS}v${hasLabel ? 10 : 4}`;
    shapes.push(createShape("path", { class: "tick", d: tickPath, transform: formatRotation(bearingDeg) }));
    if (hasLabel) shapes.push(createShape("text", computePoint(bearingDeg, LABEL_RADIUS), formatAngle(bearingDeg)));
  }
  shapes.push(createShape("text", { x: -182, y: 20 }, "left"), createShape("text", { x: 182, y: 20 }, "right"));
  getElement("scale").replaceChildren(...shapes);
}

// Draws `snapshot`, or clears the dial if that is undefined.
export function drawDial(snapshot, talkerList) {
  const { talkers = [], ignored = [], mirrored = [] } = snapshot ?? {};
  getElement("sectors").replaceChildren(
    ...mirrored.flatMap(sector => createSector(sector, "mirrored", "mirror")),
    ...ignored.flatMap(sector => createSector(sector, "ignored", "ignored")),
  );
  getElement("needles").replaceChildren(...talkers.map(talker => createNeedle(talker, talkerList.getColor(talker.id))));
  getElement("yaw").textContent = snapshot ? formatAngle(snapshot.yaw_deg) : "";
  rotateOrHide(getElement("yaw-line"), snapshot?.yaw_deg);
  rotateOrHide(getElement("device"), snapshot?.yaw_deg);
  rotateOrHide(getElement("target"), snapshot?.target_bearing_deg);
  getElement("own-voice").style.display = snapshot?.own_voice ? "" : "none";
}

function rotateOrHide(element, bearingDeg) {
  element.setAttribute("visibility", typeof bearingDeg === "number" ? "visible" : "hidden");
  element.setAttribute("transform", formatRotation(bearingDeg ?? 0));
}

function createSector([fromDeg, toDeg], className, label) {
  const start = computePoint(fromDeg, RADIUS);
  const end = computePoint(toDeg, RADIUS);
  const widthDeg = wrapTo360(toDeg - fromDeg);
  const arc = `A${RADIUS} ${RADIUS} 0 ${Number(widthDeg > 180)} 0 ${end.x} ${end.y}`;
  return [
    createShape("path", { class: className, d: `M0 0L${start.x} ${start.y}${arc}Z` }),
    createShape("text", computePoint(fromDeg + widthDeg / 2, 0.7 * RADIUS), label),
  ];
}

function createNeedle(talker, color) {
  const tip = computePoint(talker.bearing_deg, BADGE_RADIUS);
  const needle = createShape(
    "g",
    { class: "needle", color },
    createShape("line", { x2: tip.x, y2: tip.y, opacity: 0.2 + 0.8 * talker.confidence }),
    createShape("circle", { class: "badge", cx: tip.x, cy: tip.y, r: 14 }),
    createShape("text", tip, talker.id % 100),
  );
  if ("mirror_deg" in talker) {
    const mirror = computePoint(talker.mirror_deg, BADGE_RADIUS);
    needle.prepend(createShape("circle", { class: "mirror-image", cx: mirror.x, cy: mirror.y, r: 12 }));
  }
  return needle;
}
