// Bearings against arrival time, so that the width of a gap is the duration of the outage.

import { createShape, formatAngle, getElement, wrapTo360 } from "./svg.js";
import { LOW_CONFIDENCE, UNLISTED_COLOR } from "./talkers.js";

const MARGIN_PX = { left: 44, right: 16, top: 8, bottom: 36 }; // the plot is not scaled, so that text stays legible
const STRIP_HEIGHT_PX = 7;
const NARROW_WIDTH_PX = 400;
const MESSAGE_INTERVAL_S = 0.064;
const MIN_GAP_S = 0.5;
const TICK_INTERVAL_S = 10;

export function drawHistory({ snapshots, nowS, runStartS, lastEvent }, talkerList) {
  const svg = getElement("history");
  const { width, height } = svg.getBoundingClientRect();
  const spanS = lastEvent.history_s;
  const plot = {
    left: MARGIN_PX.left,
    right: width - MARGIN_PX.right,
    top: MARGIN_PX.top,
    bottom: height - MARGIN_PX.bottom,
    toX: timeS => plot.right - Math.min(Math.max((nowS - timeS) / spanS, 0), 1) * (plot.right - plot.left),
    toY: bearingDeg => plot.top + (180 - bearingDeg) / 360 * (plot.bottom - plot.top),
  };
  svg.replaceChildren(
    ...createSectorBands(plot, snapshots, "mirrored"),
    ...createSectorBands(plot, snapshots, "ignored"),
    ...createGaps(plot, snapshots, nowS, spanS),
    ...createAxes(plot, nowS, spanS),
    ...createStateStrip(plot, snapshots),
    ...createRestartMarker(plot, snapshots, runStartS),
    createYawLine(plot, snapshots),
    ...createDots(plot, snapshots, runStartS, talkerList),
  );
}

function createRectangle(className, left, right, top, bottom) {
  const width = Math.max(right - left, 1);
  return createShape("rect", { class: className, x: left, y: top, width, height: bottom - top });
}

// Returns the gapless intervals over which `getKey` is constant and not empty, each with its first snapshot.
function findIntervals(snapshots, getKey) {
  const intervals = [];
  for (const snapshot of snapshots) {
    const key = getKey(snapshot);
    const last = intervals.at(-1);
    if (last?.key === key && snapshot.arrival_s - last.endS < MIN_GAP_S) last.endS = snapshot.arrival_s;
    else intervals.push({ key, startS: snapshot.arrival_s - MESSAGE_INTERVAL_S, endS: snapshot.arrival_s, snapshot });
  }
  return intervals.filter(interval => interval.key);
}

function createAxes(plot, nowS, spanS) {
  const shapes = [];
  for (let bearingDeg = -180; bearingDeg <= 180; bearingDeg += 90) {
    const y = plot.toY(bearingDeg);
    shapes.push(createShape("path", { class: "gridline", d: `M${plot.left} ${y}H${plot.right}` }));
    shapes.push(createShape("text", { class: "right-aligned", x: plot.left - 6, y }, formatAngle(bearingDeg)));
  }
  const labelIntervalS = plot.right < NARROW_WIDTH_PX ? 2 * TICK_INTERVAL_S : TICK_INTERVAL_S;
  const labelY = plot.bottom + STRIP_HEIGHT_PX + 17;
  for (let ageS = 0; ageS <= spanS; ageS += TICK_INTERVAL_S) {
    const x = plot.toX(nowS - ageS);
    shapes.push(createShape("path", { class: "gridline", d: `M${x} ${plot.top}V${plot.bottom}` }));
    if (ageS % labelIntervalS === 0) shapes.push(createShape("text", { x, y: labelY }, ageS ? `−${ageS} s` : "now"));
  }
  return shapes;
}

function createGaps(plot, snapshots, nowS, spanS) {
  const timesS = [nowS - spanS, ...snapshots.map(snapshot => snapshot.arrival_s), nowS];
  return timesS.slice(1).flatMap((endS, index) => {
    const startS = timesS[index];
    if (endS - startS <= MIN_GAP_S) return [];
    return [createRectangle("span-gap", plot.toX(startS), plot.toX(endS), plot.top, plot.bottom)];
  });
}

// `field` is "ignored" or "mirrored". A sector that crosses 180 degrees is split between the two edges.
// The bands are one path, because a mirror image moves with every change of yaw.
function createSectorBands(plot, snapshots, field) {
  const getKey = snapshot => snapshot[field].flat().map(Math.round).join();
  const commands = findIntervals(snapshots, getKey).flatMap(({ startS, endS, snapshot }) =>
    snapshot[field].flatMap(([fromDeg, toDeg]) => {
      const unwrappedToDeg = fromDeg + wrapTo360(toDeg - fromDeg);
      const bands = unwrappedToDeg > 180 ? [[fromDeg, 180], [-180, toDeg]] : [[fromDeg, unwrappedToDeg]];
      return bands.map(([minDeg, maxDeg]) =>
        `M${formatPoint(plot, startS, minDeg)}H${plot.toX(endS)}V${plot.toY(maxDeg)}H${plot.toX(startS)}Z`);
    }));
  return commands.length ? [createShape("path", { class: field, d: commands.join("") })] : [];
}

function createStateStrip(plot, snapshots) {
  const top = plot.bottom + 4;
  return findIntervals(snapshots, classifyState).map(({ key, startS, endS }) =>
    createRectangle(key, plot.toX(startS), plot.toX(endS), top, top + STRIP_HEIGHT_PX));
}

function classifyState(snapshot) {
  if (["muted", "starting"].includes(snapshot.state)) return "span-paused";
  if (snapshot.state !== "listening" || snapshot.failed_channels.length) return "span-fault";
  return snapshot.own_voice ? "span-own-voice" : "";
}

function createRestartMarker(plot, snapshots, runStartS) {
  if (!(snapshots[0]?.arrival_s < runStartS)) return [];
  const x = plot.toX(runStartS);
  return [
    createShape("path", { class: "restart", d: `M${x} ${plot.top}V${plot.bottom}` }),
    createShape("text", { class: "right-aligned", x: x - 4, y: plot.top + 10 }, "restart"),
  ];
}

// The line breaks at an outage, and where the yaw crosses 180 degrees.
function createYawLine(plot, snapshots) {
  const commands = snapshots.map((snapshot, index) => {
    const previous = snapshots[index - 1];
    const isContinuous = previous
      && snapshot.arrival_s - previous.arrival_s < MIN_GAP_S
      && Math.abs(snapshot.yaw_deg - previous.yaw_deg) < 180;
    return `${isContinuous ? "L" : "M"}${formatPoint(plot, snapshot.arrival_s, snapshot.yaw_deg)}`;
  });
  return createShape("path", { class: "yaw-line", d: commands.join("") });
}

// Uses one path per color and opacity, because a thousand circles would be slow on a phone.
function createDots(plot, snapshots, runStartS, talkerList) {
  const paths = new Map();
  for (const snapshot of snapshots) {
    for (const talker of snapshot.talkers) {
      const color = snapshot.arrival_s < runStartS ? UNLISTED_COLOR : talkerList.getColor(talker.id);
      const opacity = talker.confidence < LOW_CONFIDENCE ? 0.35 : 1;
      const key = `${color} ${opacity}`;
      if (!paths.has(key)) paths.set(key, { class: "dots", color, opacity, d: "" });
      paths.get(key).d += `M${formatPoint(plot, snapshot.arrival_s, talker.bearing_deg)}h0`;
    }
  }
  return [...paths.values()].map(attributes => createShape("path", attributes));
}

function formatPoint(plot, timeS, bearingDeg) {
  return `${plot.toX(timeS).toFixed(1)} ${plot.toY(bearingDeg).toFixed(1)}`;
}
