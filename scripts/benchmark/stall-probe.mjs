// A thread that asks a server for `/api/info` without pause, until it gets a message. It answers with the longest
// wait, and with the most CPU time that the server's runtime thread spent during one wait. Both are in milliseconds.
import { once } from "node:events";
import fs from "node:fs";
import http from "node:http";
import { parentPort, receiveMessageOnPort, workerData } from "node:worker_threads";

const { url, pid, authorization } = workerData;
const agent = new http.Agent({ keepAlive: true });
const threadCpu = () => parseInt(fs.readFileSync(`/proc/${pid}/task/${pid}/schedstat`, "utf8"), 10) / 1e6;

async function probe() {
  const [start, cpuAtStart] = [performance.now(), threadCpu()];
  const [response] = await once(http.get(`${url}/api/info`, { agent, headers: { authorization } }), "response");
  await response.toArray();
  return { wait: performance.now() - start, cpu: threadCpu() - cpuAtStart };
}

await probe();
parentPort.postMessage("ready");
const longest = { wait: 0, cpu: 0 };
while (!receiveMessageOnPort(parentPort)) {
  const { wait, cpu } = await probe();
  longest.wait = Math.max(longest.wait, wait);
  longest.cpu = Math.max(longest.cpu, cpu);
}
parentPort.postMessage(longest);
agent.destroy();
