// A TCP relay on loopback that stands for the network between backroom and its upstream.
import { once } from "node:events";
import net from "node:net";

/** With `remote`, the paths of the upstream's output files are changed to ones that this machine does not have. */
export async function startTunnel(url, { remote = false } = {}) {
  const links = new Set();
  let open = true;
  const server = net.createServer((near) => {
    if (!open) return near.destroy();
    const link = { near, far: net.connect(new URL(url).port, "127.0.0.1") };
    links.add(link);
    for (const socket of [link.near, link.far]) socket.on("error", () => {});
    near.on("close", () => links.delete(link) && link.far.destroy()).pipe(link.far);
    link.far
      .setEncoding("latin1")
      .on(
        "data",
        (text) =>
          link.muted || near.write(remote ? text.replaceAll("/opencode/shell/", "/opencode/other/") : text, "latin1"),
      )
      .on("close", () => near.end());
    near.on("data", (bytes) => (link.events ||= bytes.includes("GET /api/event")));
  });
  await once(server.listen(0, "127.0.0.1"), "listening");
  const cut = () => {
    open = false;
    for (const { near } of links) near.destroy();
  };
  return {
    url: `http://127.0.0.1:${server.address().port}`,
    cut,
    mend: () => (open = true),
    /** The event streams that are open now stay open, and carry nothing more. */
    mute() {
      for (const link of links) link.muted = link.events;
    },
    close() {
      cut();
      server.close();
    },
  };
}
