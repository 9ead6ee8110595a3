// Redraws the page on each event, and on a timer so that it also changes when no events arrive.

import { Connection } from "./connection.js";
import { drawDial, drawScale } from "./dial.js";
import { drawHistory } from "./history.js";
import { formatAngle, getElement } from "./svg.js";
import { TalkerList } from "./talkers.js";

const REDRAW_INTERVAL_MS = 250;
const FIRST_EVENT_TIMEOUT_MS = 2_000;
const CONNECTION_LOST_STATUS = {
  category: "fault",
  headline: `No response from the monitor at ${location.host}`,
  advice: "Check the network, and that `tragus monitor --web` is running. This page reconnects automatically.",
};

const talkerList = new TalkerList();
const connection = new Connection(drawCurrentState);
const loadedAtMs = performance.now();

// Sets the text, with spans between backticks as <code>. A screen reader announces every change of the status,
// so unchanged text is left alone.
function setText(element, text) {
  if (element.dataset.text === text) return;
  element.dataset.text = text;
  element.replaceChildren(...text.split("`").map((span, index) => (index % 2 ? createCode(span) : span)));
}

function createCode(text) {
  const code = document.createElement("code");
  code.textContent = text;
  return code;
}

function drawAzimuth(talker) {
  const output = getElement("azimuth");
  output.textContent = talker ? formatAngle(talker.azimuth_deg) : "–";
  output.style.color = talker ? talkerList.getColor(talker.id) : "";
}

function drawCurrentState() {
  const { lastEvent, currentSnapshot } = connection;
  const status = connection.isLost ? CONNECTION_LOST_STATUS : lastEvent.status;
  getElement("status").dataset.category = status.category;
  setText(getElement("headline"), status.headline);
  setText(getElement("advice"), status.advice);
  setText(getElement("address"), lastEvent ? `UDP ${lastEvent.address}` : "");
  talkerList.updateEntries(connection.snapshots, connection.runStartS);
  talkerList.drawRows(currentSnapshot, connection.nowS);
  drawAzimuth(currentSnapshot?.talkers[0]);
  drawDial(currentSnapshot, talkerList);
}

function handleTimer() {
  connection.reconnectIfLost();
  if (connection.lastEvent) {
    connection.expireSnapshots();
    drawCurrentState();
    drawHistory(connection, talkerList);
  } else if (performance.now() > loadedAtMs + FIRST_EVENT_TIMEOUT_MS) {
    drawCurrentState();
  }
}

drawScale();
setInterval(handleTimer, REDRAW_INTERVAL_MS);
document.addEventListener("visibilitychange", handleTimer); // a hidden tab's timers are throttled
