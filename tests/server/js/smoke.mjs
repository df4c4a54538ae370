// Drives the server at the URL in argv[2] with the official JavaScript client.
import assert from "node:assert/strict";
import { Client } from "@langchain/langgraph-sdk";

const client = new Client({ apiUrl: process.argv[2], apiKey: null, callerOptions: { maxRetries: 0 } });
const newThread = async () => (await client.threads.create()).thread_id;

async function collect(stream) {
  const parts = [];
  for await (const part of stream) parts.push(part);
  return parts;
}

const [echo] = await client.assistants.search({ graphId: "echo", metadata: { created_by: "system" } });
assert.equal((await client.runs.wait(null, echo.assistant_id, { input: { text: "a" } })).out, "A");
await assert.rejects(client.runs.wait(null, "echo", { input: { text: "boom" } }), /boom requested/);

// What `useStream` and Agent Chat UI ask for.
const chat = await newThread();
let runId;
const parts = await collect(
  client.runs.stream(chat, "chat", {
    input: { messages: [{ type: "human", content: "hi" }] },
    streamMode: ["values", "messages-tuple"],
    streamSubgraphs: true,
    streamResumable: true,
    onRunCreated: (made) => (runId = made.run_id),
  }),
);
const tokens = parts.filter((part) => part.event === "messages");
assert.equal(tokens.map((part) => part.data[0].content).join(""), "How can I help?");
const rest = await collect(
  client.runs.joinStream(chat, runId, { lastEventId: tokens[0].id, streamMode: ["messages-tuple"] }),
);
assert.deepEqual(
  rest.filter((part) => part.event !== "end"),
  tokens.slice(1),
);
const history = await client.threads.getHistory(chat);
assert.deepEqual(history[1].next, ["answer"]);
const regenerated = await client.runs.wait(chat, "chat", { checkpoint: history[1].checkpoint });
assert.equal(regenerated.messages.length, 2);

const order = await newThread();
const paused = await client.runs.wait(order, "approval", { input: { order: "A" } });
assert.deepEqual(paused.__interrupt__[0].value, { order: "A" });
const run = await client.runs.create(order, "approval", { command: { resume: "yes" } });
assert.deepEqual((await client.runs.join(order, run.run_id)).log, ["yes", "paid"]);
await assert.rejects(client.runs.create(order, "approval", { command: { resume: "no" } }), {
  status: 409,
});
await client.threads.updateState(order, { values: { log: ["edit"] }, asNode: "pay" });
assert.equal((await client.threads.getState(order)).values.log.at(-1), "edit");

await client.store.putItem(["js", order], "key", { n: 1 });
assert.deepEqual((await client.store.getItem(["js", order], "key")).value, { n: 1 });
console.log("ok");
