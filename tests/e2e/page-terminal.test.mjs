// The status page as the terminal of a program that reads single keys.
import { button, checkInBrowser, checkInBrowsers, link, MARKUP, shows, smallTargets, start } from "./lib/browser.mjs";
import { assert } from "./lib/harness.mjs";

const LIB = `${import.meta.dirname}/lib`;
const PHONE = { viewport: { width: 360, height: 640 }, hasTouch: true, isMobile: true };
/** Prints each byte that it gets, with control characters spelled out. */
const SHOW_KEYS = "stty raw -echo; printf 'ready\\r\\n'; exec cat -vT";

async function openTerminal(s, page, command, options) {
  const id = await start(s, command, { tty: true, ...options });
  await page.goto(`${await link(s)}#/${id}`);
  return { id, screen: page.locator(".screen") };
}

async function press(page, ...keys) {
  for (const key of keys) await page.keyboard.press(key);
}

const paste = (page, text) =>
  page.evaluate((text) => {
    const event = new Event("paste", { cancelable: true });
    document.activeElement.dispatchEvent(Object.assign(event, { clipboardData: { getData: () => text } }));
  }, text);

checkInBrowsers("a raw-mode password, one-key prompts and checkboxes are answered", {}, async (s, newPage) => {
  const [page, password] = [await newPage(), "Hunter/2 é!"];
  const environment = { ...s.env, EXPECTED: password };
  const { id, screen } = await openTerminal(s, page, `node ${LIB}/prompts.mjs`, { environment });
  await shows(screen, "Password:");
  await screen.click();
  await page.keyboard.type(`${password}x`);
  await press(page, "Backspace");
  await shows(screen, /^Password: \*{11}\s*$/);
  assert.equal(await page.getByLabel("Terminal input").inputValue(), "");
  await press(page, "Enter");
  await shows(screen, "Overwrite?");
  assert.ok(!(await page.content()).includes("Hunter"));
  await press(page, "y");
  await shows(screen, "Remove the backup?");
  await press(page, "n");
  await shows(screen, "> [ ] lint");
  await press(page, "Space", "ArrowDown", "ArrowDown", "Space");
  await shows(screen, /\[x\] lint.*\[ \] test.*> \[x\] docs/s);
  await press(page, "Enter");
  await shows(page.getByRole("log"), "matches,true\noverwrite,y\nremove,n\ntools,lint,docs");
  assert.ok(!(await s.output(id)).includes("Hunter"));
});

checkInBrowsers("a curses menu shows its box and its selection", {}, async (s, newPage) => {
  const page = await newPage();
  const { screen } = await openTerminal(s, page, `python3 ${LIB}/menu.py`);
  const selected = screen.locator("[data-inverse]");
  await shows(screen, /^┌─{14}┐\s+│ staging {6}│/);
  await screen.click();
  await press(page, "ArrowDown");
  await shows(selected, "production");
  const colours = (span) => [getComputedStyle(span).color, getComputedStyle(span).backgroundColor];
  assert.deepEqual(
    await selected.evaluate(colours),
    (await screen.getByText("staging").evaluate(colours)).toReversed(),
  );
  await press(page, "Enter");
  await shows(page.getByRole("log"), "chose production");
});

checkInBrowsers("keys and pastes arrive in order, and the keyboard leads in and out", {}, async (s, newPage) => {
  const page = await newPage();
  const { id, screen } = await openTerminal(s, page, `printf '\\033[?2004h'; ${SHOW_KEYS}`);
  await shows(screen, "ready");
  await page.locator(`#${id}`).focus();
  await press(page, "Escape");
  await page.locator(`#${id}`).press("Enter");
  await page.locator("#heading:focus").waitFor();
  await press(page, "Enter", "/", "Tab", "Escape", "Control+d", "ArrowUp", "Control+ArrowLeft", "Alt+b");
  await paste(page, `<b>\n\x1b[201~b`);
  await page.keyboard.type("0123456789");
  await shows(screen, "/^I^[^D^[[A^[[1;5D^[b^[[200~<b>^M[201~b^[[201~0123456789");
  await press(page, "Control+]", "Escape");
  await page.locator(`#${id}:focus`).waitFor();
});

checkInBrowser("colours, text and the cursor after wide characters are where they belong", {}, async (s, newPage) => {
  const page = await newPage();
  const environment = { ...s.env, MARKUP };
  const script = `printf '%s\\n\\033[1;38;5;196mred\\033[m\\033[48;2;1;2;3mblack\\033[m\\n日本語ab' "$MARKUP"; read`;
  const { screen } = await openTerminal(s, page, script, { environment, size: { rows: 24, columns: 100 } });
  await shows(screen, MARKUP);
  const style = (text) => screen.getByText(text).evaluate((span) => ({ ...getComputedStyle(span) }));
  const [red, black] = [await style("red"), await style("black")];
  assert.deepEqual([red.color, red.fontWeight, black.backgroundColor], ["rgb(255, 0, 0)", "700", "rgb(1, 2, 3)"]);
  const [eighthColumn, cursor] = await Promise.all(
    [screen.getByText("black"), screen.locator(".cursor")].map((span) => span.boundingBox()),
  );
  assert.ok(Math.abs(eighthColumn.x + eighthColumn.width - cursor.x) < 1.5);

  // Typing leads back from a search to the screen, and Ctrl-C is no failure.
  await page.getByLabel("Search the log").fill("red");
  await page.locator("mark.current").waitFor();
  await page.getByLabel("Terminal input").press("x");
  await shows(screen, "abx");
  await press(page, "Control+c");
  await shows(page.locator(".status"), "Interrupted");
  await shows(page.locator(".counts"), /0\s+Failed\s+1\s+Ended/);
  assert.equal(await page.locator(".chart").count(), 0);
});

checkInBrowser(
  "a phone gets its keyboard and the keys that it lacks, and a lost key is told",
  {},
  async (s, newPage) => {
    const page = await newPage(PHONE);
    const { screen } = await openTerminal(s, page, SHOW_KEYS);
    await shows(screen, "ready");
    await screen.tap();
    // A phone's keyboard gives text with no key events.
    await page.keyboard.insertText("hi");
    for (const name of ["Esc", "Tab", "Down", "Space", "Backspace", "Ctrl-D", "Enter", "Ctrl"])
      await button(page, name).tap();
    await page.keyboard.insertText("ra");
    await shows(screen, "hi^[^I^[[B ^?^D^M^Ra");
    await page.locator("input.keyboard:focus").waitFor();
    assert.deepEqual(await smallTargets(page), []);

    const held = Promise.withResolvers();
    await page.route("**/input", held.resolve, { times: 1 });
    await page.keyboard.type("lost\n");
    await (await held.promise).abort();
    await shows(page.getByRole("alert"), "Some input may not have arrived");
    await page.keyboard.type("z");
    await shows(screen, "^Raz");
  },
);
