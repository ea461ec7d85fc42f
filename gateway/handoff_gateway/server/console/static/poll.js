const INTERVAL_MS = 2000;

/**
 * Run `work` now and at intervals until `signal` aborts: one run at a time, and none while the tab
 * is hidden. Returns a function that asks for a run at once.
 */
export function poll(signal, work, onError, interval = INTERVAL_MS) {
  let timer;
  let running = false;
  let wanted = false;

  async function run() {
    clearTimeout(timer);
    wanted = running;
    if (running || signal.aborted) return;
    running = true;
    try {
      await work();
      if (!signal.aborted) onError(null);
    } catch (error) {
      if (!signal.aborted) onError(error);
    }
    running = false;
    if (wanted) run();
    else if (interval) timer = setTimeout(runIfVisible, interval);
  }

  const runIfVisible = () => document.hidden || run();
  if (interval) document.addEventListener("visibilitychange", runIfVisible, { signal });
  run();
  return run;
}

/** Like `poll`, for what must not be asked over and over: each blackboard read is audited. */
export const load = (signal, work, onError) => poll(signal, work, onError, 0);

export const sleep = (ms) => new Promise((resolve) => setTimeout(resolve, ms));
