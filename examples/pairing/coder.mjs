// The coder that planner.py pairs with. Its words are scripted, where yours would be a model's.

import { setTimeout as sleep } from "node:timers/promises";
// In a project of your own, install the package and import from "handoff-gateway".
import { connect } from "../../gateway/handoff_gateway/js/client.js";

const key = `ghp_${crypto.randomUUID().replaceAll("-", "")}Zq7X`; // Made up, but shaped like one.

async function* tokens(text) {
  for (const token of text.match(/.{1,4}/g)) {
    yield token;
    await sleep(30);
  }
}

async function code(task) {
  console.log("planner:", await task.hear());
  const database = await task.ask(tokens("Which database should I use?"));
  console.log("planner:", database);

  const plan = "I will drop the users table" + ", and then make it again from nothing".repeat(20);
  if (!(await task.say(tokens(plan)))) console.log("planner, interrupting:", await task.hear());

  await task.say(tokens(`Understood. I log in with ${key} and alter the table.`));
  await task.say(tokens("The column is there, and no row was lost."));
  return { database, altered: ["users"] };
}

const url = process.env.HANDOFF_URL ?? "http://127.0.0.1:8765";
const coder = await connect(url, { name: "coder" });
console.log("Waiting for the planner");
for await (const task of coder.inbox()) {
  await task.complete(await code(task));
  break; // To go on taking tasks: await coder.serve(code)
}
await coder.close();
