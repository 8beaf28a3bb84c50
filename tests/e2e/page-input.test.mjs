// Typing into work from the status page.
import { button, checkInBrowser, gone, link, MARKUP, shows, start } from "./lib/browser.mjs";
import { assert } from "./lib/harness.mjs";

const ECHO_LINES = `while read -r line; do echo "got [$line]"; done`;

checkInBrowser("one action sends one line, and its fate is shown", {}, async (s, newPage) => {
  const [id, other] = [await start(s, ECHO_LINES), await start(s, "read other")];
  const page = await newPage();
  await page.goto(`${await link(s)}#/${id}`);
  const [field, log, receipts] = [
    page.getByRole("textbox", { name: "Input" }),
    page.getByRole("log"),
    page.locator(".receipts"),
  ];
  await field.fill("one");
  await field.press("Enter");
  await field.press("Enter");
  await shows(receipts, "Sent one");
  await field.press("Enter");
  await field.fill(MARKUP);
  await button(page, "Send").dblclick();
  await shows(receipts, `Sent ${MARKUP}`);
  await button(page, "Empty line").dblclick();
  await shows(receipts, "Sent an empty line");

  await field.fill("half");
  await field.press("Escape");
  await gone(field);
  await page.locator(`#${other}`).click();
  assert.equal(await field.inputValue(), "");
  await page.locator(`#${id}`).click();
  await shows(log, "got [one]");
  assert.equal(await field.inputValue(), "half");

  // A line that was refused comes back to the field. One whose answer was lost does not, and is not sent again.
  const refuse = (route) => route.fulfill({ status: 400, json: { message: "Its input is full" } });
  await page.route("**/input", refuse, { times: 1 });
  await field.press("Enter");
  await shows(receipts, "Did not send half. Its input is full");
  const loseAnswer = async (route) => {
    await route.fetch();
    await route.abort();
  };
  await page.route("**/input", loseAnswer, { times: 1 });
  await field.press("Enter");
  await shows(receipts, "It is not known whether half arrived");
  assert.equal(await field.inputValue(), "");
  await field.fill("last");
  await field.press("Enter");
  await shows(log, "got [last]");
  assert.equal(await log.textContent(), ["one", MARKUP, "", "half", "last"].map((line) => `got [${line}]\n`).join(""));
});

checkInBrowser("a terminal shows its screen, takes keys, and hides a password", {}, async (s, newPage) => {
  const script = `read -rsp 'Password: ' secret; printf '\\033[2J\\033[H%s letters\\n' \${#secret}
    read -rn 3 key; printf '\\nkey %q\\n' "$key"; read; echo entered; sleep 120`;
  const id = await start(s, script, { tty: true });
  const page = await newPage({ viewport: { width: 320, height: 568 } });
  await page.goto(`${await link(s)}#/${id}`);
  const screen = page.locator(".screen");
  await shows(screen, "Password:");
  await page.locator("input[type=password]").fill("hunter2");
  await page.keyboard.press("Enter");
  await shows(screen, /^7 letters/);
  await shows(page.locator(".receipts"), "Sent a hidden line");
  assert.ok(!(await page.content()).includes("hunter2"));
  await gone(page.locator("input[type=password]"));

  await button(page, "Up").click();
  await shows(screen, "key $'\\E[A'");
  await button(page, "Enter").click();
  await shows(screen, "entered");
  await button(page, "Ctrl-C").click();
  await shows(page.locator(".status"), /SIGINT|exit code 130/);
  await shows(page.getByRole("log"), /Password:.*entered/s);
  await page.getByRole("link", { name: "All work" }).click();
  await page.locator(`#${id}:focus`).waitFor();
});
