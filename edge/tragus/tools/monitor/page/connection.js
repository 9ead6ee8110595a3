// The connection to `tragus monitor`, and the snapshots received over it. All times are on the server's clock.

const EVENT_TIMEOUT_S = 1; // the server sends about 15 events per second, even while the daemon is stopped
const RECONNECT_INTERVAL_S = 3;
const MAX_CLOCK_DRIFT = 0.001; // in seconds per second

const getLocalTimeS = () => Date.now() / 1000;

export class Connection {
  snapshots = []; // the last minute's, oldest first; they outlive a restart of the server
  lastEvent = null;
  #clockOffsetS = 0; // local time minus server time, from the event with the lowest latency
  #eventSource = null;
  #openedAtS = 0;
  #onEvent;

  constructor(onEvent) {
    this.#onEvent = onEvent;
    this.#openEventSource();
  }

  // Server time, against which an event that was delayed in transit is already old when it arrives.
  get nowS() {
    return getLocalTimeS() - this.#clockOffsetS;
  }

  get isLost() {
    return !this.lastEvent || Math.abs(this.nowS - this.lastEvent.now_s) > EVENT_TIMEOUT_S;
  }

  get currentSnapshot() {
    return !this.isLost && this.lastEvent.is_live ? this.snapshots.at(-1) : undefined;
  }

  // Talker ids from before this time belong to an earlier run of the daemon.
  get runStartS() {
    return this.snapshots.at(-1)?.run_start_s ?? -Infinity;
  }

  // A stalled connection raises no error, so a timeout has to replace it.
  reconnectIfLost() {
    if (this.isLost && Math.abs(getLocalTimeS() - this.#openedAtS) > RECONNECT_INTERVAL_S) this.#openEventSource();
  }

  expireSnapshots() {
    this.snapshots = this.snapshots.filter(snapshot => snapshot.arrival_s > this.nowS - this.lastEvent.history_s);
  }

  #openEventSource() {
    this.#eventSource?.close();
    this.#openedAtS = getLocalTimeS();
    this.#eventSource = new EventSource("events");
    this.#eventSource.onerror = () => this.#eventSource.close();
    let isFirstEvent = true;
    this.#eventSource.onmessage = ({ data }) => {
      this.#handleEvent(JSON.parse(data), isFirstEvent);
      isFirstEvent = false;
    };
  }

  #handleEvent(event, isFirstEvent) {
    const offsetS = getLocalTimeS() - event.now_s;
    if (isFirstEvent) {
      this.#clockOffsetS = offsetS;
      // This drops snapshots only if the server's clock was set back.
      this.snapshots = this.snapshots.filter(snapshot => snapshot.arrival_s <= event.now_s);
      this.#fetchHistory();
    } else {
      const maxDriftS = MAX_CLOCK_DRIFT * (event.now_s - this.lastEvent.now_s);
      this.#clockOffsetS = Math.min(offsetS, this.#clockOffsetS + maxDriftS);
    }
    this.#mergeSnapshots(event.snapshots);
    this.lastEvent = event;
    this.#onEvent();
  }

  async #fetchHistory() {
    try {
      const response = await fetch("history");
      this.#mergeSnapshots(await response.json());
    } catch (error) {
      console.warn("Cannot fetch the history; the next connection will retry.", error);
    }
  }

  // Replaces the time span that `received` covers, and keeps everything before and after it.
  #mergeSnapshots(received) {
    if (!received.length) return;
    const older = this.snapshots.filter(snapshot => snapshot.arrival_s < received[0].arrival_s);
    const newer = this.snapshots.filter(snapshot => snapshot.arrival_s > received.at(-1).arrival_s);
    this.snapshots = [...older, ...received, ...newer];
  }
}
