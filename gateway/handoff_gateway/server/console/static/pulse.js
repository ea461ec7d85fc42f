// The gateway's counts and recent samples, polled once for the whole page.

import { get } from "./api.js";
import { poll } from "./poll.js";

const HISTORY_S = 300;

export class Pulse extends EventTarget {
  latest = null;
  samples = [];
  error = null;
  #skew = 0;

  constructor(signal) {
    super();
    this.refresh = poll(
      signal,
      () => this.#fetch(),
      (error) => {
        this.error = error;
        this.dispatchEvent(new Event("beat"));
      },
    );
  }

  /** The gateway's time, which this machine's clock may not agree with. */
  now() {
    return Date.now() / 1000 + this.#skew;
  }

  /** Call `listener` with each overview, starting with the one at hand. */
  watch(signal, listener) {
    const tell = () => this.latest && listener(this.latest);
    this.addEventListener("beat", tell, { signal });
    tell();
  }

  async #fetch() {
    this.latest = await get("console/api/overview", { after: this.samples.at(-1)?.time });
    const { time, metrics } = this.latest;
    this.#skew = time - Date.now() / 1000;
    this.samples = [...this.samples, ...(metrics?.samples ?? [])].filter(
      (sample) => sample.time > time - HISTORY_S,
    );
  }
}
