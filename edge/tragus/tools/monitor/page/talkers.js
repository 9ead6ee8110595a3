// The talkers of the last minute: a color for each, and their list.

import { formatAngle, getElement } from "./svg.js";

const COLORS = ["#4cc9f0", "#ffa94d", "#7ee081", "#f783c0", "#b197fc", "#f5e663", "#38d9b9", "#c9a27e"];
export const UNLISTED_COLOR = "grey";
export const LOW_CONFIDENCE = 0.5;

export class TalkerList {
  #entries = new Map(); // by id: the result of `summarizeTalkers`, plus a color

  // A restarted daemon reuses ids, so only the snapshots since `runStartS` count.
  updateEntries(snapshots, runStartS) {
    const summaries = summarizeTalkers(snapshots.filter(snapshot => snapshot.arrival_s >= runStartS));
    const newestFirst = [...summaries].sort(([, a], [, b]) => b.snapshot.arrival_s - a.snapshot.arrival_s);
    const listed = new Map(newestFirst.slice(0, COLORS.length));
    for (const id of this.#entries.keys()) {
      if (!listed.has(id)) this.#entries.delete(id);
    }
    for (const id of [...listed.keys()].sort((a, b) => a - b)) {
      const color = this.#entries.get(id)?.color ?? this.#findUnusedColor(id);
      this.#entries.set(id, { color, ...listed.get(id) });
    }
  }

  getColor(id) {
    return this.#entries.get(id)?.color ?? UNLISTED_COLOR;
  }

  // The rows are sorted by id, so that they do not swap when another talker becomes the strongest.
  drawRows(currentSnapshot, nowS) {
    const rows = [...this.#entries].sort(([a], [b]) => a - b).map(([id, entry]) => {
      const isActive = entry.snapshot === currentSnapshot;
      const name = document.createElement("b");
      name.textContent = `Talker ${id}`;
      name.style.color = entry.color;
      const description = document.createElement("span");
      description.textContent = isActive ? describeActiveTalker(entry) : describeSilentTalker(entry, nowS);
      const row = document.createElement("li");
      row.classList.toggle("silent", !isActive);
      row.append(name, description);
      return row;
    });
    getElement("talkers").replaceChildren(...rows);
    getElement("mirror-note").hidden = ![...this.#entries.values()].some(entry => "mirror_deg" in entry.talker);
  }

  // The search starts at the id, so that a reload nearly always assigns the same colors.
  #findUnusedColor(id) {
    const usedColors = [...this.#entries.values()].map(entry => entry.color);
    const candidates = COLORS.map((_, offset) => COLORS[(id + COLORS.length - 1 + offset) % COLORS.length]);
    return candidates.find(color => !usedColors.includes(color));
  }
}

// Returns, by id: the last `talker` and its `snapshot`, the `mostConfident` talker, and the last `utterance` if any.
function summarizeTalkers(snapshots) {
  const summaries = new Map();
  for (const snapshot of snapshots) {
    for (const talker of snapshot.talkers) {
      const summary = summaries.get(talker.id) ?? { mostConfident: talker };
      if (talker.confidence >= summary.mostConfident.confidence) summary.mostConfident = talker;
      summaries.set(talker.id, Object.assign(summary, { talker, snapshot }));
    }
    const summary = summaries.get(snapshot.utterance?.id);
    if (summary) summary.utterance = selectUtterance(summary.utterance, snapshot.utterance);
  }
  return summaries;
}

// A false detection of a few frames can become an utterance too, and must not replace a confident one.
function selectUtterance(previous, next) {
  return next.confidence < LOW_CONFIDENCE && previous?.confidence >= LOW_CONFIDENCE ? previous : next;
}

function describeActiveTalker({ talker, snapshot }) {
  const parts = [`azimuth ${formatAngle(talker.azimuth_deg)}`];
  if (snapshot.yaw_deg) parts.push(`bearing ${formatAngle(talker.bearing_deg)}`);
  if ("elevation_deg" in talker) parts.push(`elevation ${formatAngle(talker.elevation_deg)}`);
  parts.push(`confidence ${Math.round(100 * talker.confidence)}%`);
  if ("mirror_deg" in talker) parts.push(`mirror image ${formatAngle(talker.mirror_deg)}`);
  return parts.join(", ");
}

// A talker's last frame is the least reliable one, since it is mostly reverberation.
function describeSilentTalker({ snapshot, utterance, mostConfident }, nowS) {
  const ageS = Math.max(Math.round(nowS - snapshot.arrival_s), 0);
  return `${ageS} s ago, at bearing ${formatAngle((utterance ?? mostConfident).bearing_deg)}`;
}
