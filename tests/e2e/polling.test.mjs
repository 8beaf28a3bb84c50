// The pace at which both views poll, with timers that the test fires itself.
import assert from "node:assert/strict";
import fs from "node:fs";
import { test } from "node:test";
import vm from "node:vm";

test("a feed slows down when idle, hidden or failing, and keeps its last answer", async () => {
  let paused, answer;
  const document = Object.assign(new EventTarget(), { hidden: false });
  const setTimeout = (resume, pause) => paused({ resume, pause });
  const scope = vm.createContext({ document, setTimeout, clearTimeout() {}, queueMicrotask });
  for (const name of ["format", "polling", "state"]) {
    vm.runInContext(fs.readFileSync(new URL(`../../extensions/view/${name}.js`, import.meta.url)), scope);
  }
  let feed;
  let recoveries = 0;
  let resume = () => {
    const read = async () => answer ?? Promise.reject("gone");
    feed = new (vm.runInContext("Feed", scope))(
      read,
      () => {},
      () => recoveries++,
    );
  };
  const pausesAfter = async (...answers) => {
    const pauses = [];
    for (answer of answers) {
      const timer = await new Promise((resolve) => {
        paused = resolve;
        resume();
      });
      resume = timer.resume;
      pauses.push(timer.pause);
    }
    return pauses;
  };

  const [busy, idle] = ["running", "exited"].map((status) => ({ generatedAt: 7, work: [{ status }] }));
  assert.deepEqual(await pausesAfter(busy, idle), [1500, 5000]);
  assert.deepEqual(await pausesAfter(...Array(6).fill(null)), [1000, 2000, 4000, 8000, 15000, 15000]);
  assert.deepEqual([feed.latest.work, feed.now, feed.poller.error], [idle.work, 7, "gone"]);
  assert.deepEqual(await pausesAfter(busy, null), [1500, 1000]);
  assert.deepEqual([feed.latest.work[0].serverSilent, recoveries], [true, 1]);
  document.hidden = true;
  assert.deepEqual(await pausesAfter(busy), [15000]);
  assert.equal(feed.isStale, false);
  // A frozen tab has had no error, and its answer is old all the same.
  vm.runInContext(`Date.now = () => ${Date.now() + 60_000}`, scope);
  assert.equal(feed.isStale, true);
});
