// Questions in raw mode, as Inquirer and clack ask them: the program reads each key and draws its own echo.
import { on } from "node:events";
import readline from "node:readline";

readline.emitKeypressEvents(process.stdin);
process.stdin.setRawMode(true);
const presses = on(process.stdin, "keypress");
const nextKey = async () => (await presses.next()).value[1];
const print = (text) => process.stdout.write(text);

async function password(question) {
  let typed = "";
  for (;;) {
    print(`\r\x1b[K${question} ${"*".repeat([...typed].length)}`);
    const { name, sequence } = await nextKey();
    if (name === "return") return typed;
    typed = name === "backspace" ? typed.slice(0, -1) : typed + sequence;
  }
}

async function oneKey(question) {
  print(`\n${question} `);
  return (await nextKey()).name;
}

async function checkboxes(choices) {
  const ticked = new Set();
  let place = 0;
  print("\n".repeat(choices.length + 1));
  for (;;) {
    const line = (choice, index) => `${index === place ? ">" : " "} [${ticked.has(choice) ? "x" : " "}] ${choice}\n`;
    print(`\x1b[${choices.length}A${choices.map(line).join("")}`);
    const { name } = await nextKey();
    if (name === "return") return [...ticked];
    if (name === "down") place++;
    if (name === "space" && !ticked.delete(choices[place])) ticked.add(choices[place]);
  }
}

const answers = {
  matches: (await password("Password:")) === process.env.EXPECTED,
  overwrite: await oneKey("Overwrite? (y/n)"),
  remove: await oneKey("Remove the backup? (y/n)"),
  tools: await checkboxes(["lint", "test", "docs"]),
};
print(`${Object.entries(answers).join("\n")}\n`);
process.exit();
