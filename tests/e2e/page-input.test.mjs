// Typing into work on a pipe from the status page.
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
  await shows(receipts, "Sent a line");
  await field.press("Enter");
  await field.fill(MARKUP);
  await button(page, "Send").dblclick();
  await shows(log, `got [${MARKUP}]`);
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
  await shows(receipts, "Did not send a line. Its input is full");
  const loseAnswer = async (route) => {
    await route.fetch();
    await route.abort();
  };
  await page.route("**/input", loseAnswer, { times: 1 });
  await field.press("Enter");
  await shows(receipts, "It is not known whether a line arrived");
  assert.equal(await field.inputValue(), "");
  await field.fill("last");
  await field.press("Enter");
  await shows(log, "got [last]");
  assert.equal(await log.textContent(), ["one", MARKUP, "", "half", "last"].map((line) => `got [${line}]\n`).join(""));
});

checkInBrowser(
  "a line can be hidden, its result is shown after a search, and the input ended",
  {},
  async (s, newPage) => {
    const id = await start(s, `seq 50000; read -r secret; echo "\${#secret} letters"; cat; echo "no more"`);
    const page = await newPage({ viewport: { width: 320, height: 568 } });
    await s.shows(id, "50000");
    await page.goto(`${await link(s)}#/${id}?find=12345`);
    await page.locator("mark.current").waitFor();
    await button(page, "Hide text").click();
    await page.keyboard.type("hunter2");
    assert.equal(await page.locator("input[type=password]").inputValue(), "hunter2");
    await page.keyboard.press("Enter");
    await shows(page.getByRole("log"), "50000\n7 letters");
    assert.ok(!(await page.content()).includes("hunter2"));
    await button(page, "End input").click();
    await shows(page.getByRole("log"), "no more");
    await page.getByRole("link", { name: "All work" }).click();
    await page.locator(`#${id}:focus`).waitFor();
  },
);
