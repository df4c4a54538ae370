// Renders `useStream` of @langchain/react against the server at the URL in argv[2].
import assert from "node:assert/strict";
import { mkdirSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { JSDOM } from "jsdom";

const [apiUrl, scratch] = process.argv.slice(2);
const { window } = new JSDOM("<body></body>");
Object.assign(globalThis, { window, document: window.document });
globalThis.navigator ??= window.navigator;

const { createElement } = await import("react");
const { createRoot } = await import("react-dom/client");
const { useMessageMetadata, useStream } = await import("@langchain/react");

/** One page load. `page.stream` is what the hook last returned. */
function open(threadId) {
  const page = { forkPoints: new Map() };
  const element = document.createElement("div");
  function Message({ stream, message }) {
    page.forkPoints.set(message.id, useMessageMetadata(stream, message.id)?.parentCheckpointId);
    return createElement("p", null, `${message.type}: ${message.text}`);
  }
  function Chat() {
    const stream = useStream({ apiUrl, assistantId: "support", threadId });
    page.stream = stream;
    return stream.messages.map((message) => createElement(Message, { key: message.id, stream, message }));
  }
  const root = createRoot(element);
  root.render(createElement(Chat));
  page.close = () => root.unmount();
  page.lines = () => [...element.children].map((each) => each.textContent);
  page.say = (content, options) => page.stream.submit({ messages: [{ type: "human", content }] }, options);
  page.shows = (lines, isLoading = false) =>
    eventually(() => assert.deepEqual([page.lines(), page.stream.isLoading], [lines, isLoading]));
  return eventually(() => assert.equal(page.stream.isThreadLoading, false)).then(() => page);
}

async function eventually(check) {
  for (const deadline = Date.now() + 30_000; ; await new Promise((go) => setTimeout(go, 10))) {
    try {
      return await check();
    } catch (error) {
      if (Date.now() > deadline) throw error;
    }
  }
}

/** The model stops in mid-reply to this text, until it is released. */
function held(name) {
  const folder = join(scratch, name);
  mkdirSync(folder);
  return { text: `wait ${folder}`, release: () => writeFileSync(join(folder, "open"), "") };
}

const turn = (text) => [`human: ${text}`, `ai: You said: ${text}`];
const refunded = (order) => [`human: refund ${order}`, "ai: ", `tool: refunded ${order}`, `ai: You said: refunded ${order}`];
const statuses = async ({ client, threadId }) => (await client.runs.list(threadId)).map((run) => run.status);

const scenes = {
  async "chats, token by token"() {
    const page = await open();
    const { text, release } = held("chat");
    await page.say("hi");
    await page.shows(turn("hi"));
    assert.equal(page.stream.values.topic, "general");
    assert.deepEqual([...page.stream.subgraphs.values()].map((each) => [each.nodeName, each.status]), [["triage", "complete"]]);
    page.say(text);
    await page.shows([...turn("hi"), `human: ${text}`, "ai: One moment. "], true);
    release();
    await page.shows([...turn("hi"), `human: ${text}`, "ai: One moment. Done."]);
  },

  async "approves a tool call"() {
    const page = await open();
    await page.say("refund A1");
    await eventually(() => assert.deepEqual(page.stream.interrupt?.value, { order: "A1" }));
    await page.stream.respond("yes");
    await page.shows(refunded("A1"));
    assert.deepEqual(page.stream.interrupts, []);
    const calls = page.stream.toolCalls.map((each) => [each.name, each.args, each.status, each.output]);
    assert.deepEqual(calls, [["refund", { order: "A1" }, "finished", "refunded A1"]]);
  },

  async "approves after a reload, and is asked again"() {
    const before = await open();
    await before.say("refund B1");
    before.close();
    const page = await open(before.stream.threadId);
    await eventually(() => assert.deepEqual(page.stream.interrupt?.value, { order: "B1" }));
    // The hook answers only a question that it has also been told of on the stream.
    await eventually(() => assert.equal(page.stream.getThread().interrupts.length, 1));
    await page.stream.respond("yes");
    await page.shows(refunded("B1"));
    await page.say("refund B2");
    await eventually(() => assert.deepEqual(page.stream.interrupts.map((each) => each.value), [{ order: "B2" }]));
  },

  async stops() {
    const page = await open();
    const { text } = held("stop");
    page.say(text);
    await page.shows([`human: ${text}`, "ai: One moment. "], true);
    await page.stream.stop();
    await eventually(async () => assert.deepEqual(await statuses(page.stream), ["interrupted"]));
    await page.say("next");
    // The page that was stopped goes on showing the unfinished reply, which was never stored.
    await eventually(() => assert.ok(page.lines().includes("ai: You said: next")));
    await (await open(page.stream.threadId)).shows([`human: ${text}`, ...turn("next")]);
  },

  async "rejoins a reply after a reload"() {
    const before = await open();
    const { text, release } = held("rejoin");
    await before.say("hi");
    before.say(text);
    await before.shows([...turn("hi"), `human: ${text}`, "ai: One moment. "], true);
    before.close();
    const page = await open(before.stream.threadId);
    await page.shows([...turn("hi"), `human: ${text}`, "ai: One moment. "], true);
    release();
    await page.shows([...turn("hi"), `human: ${text}`, "ai: One moment. Done."]);
    assert.deepEqual(await statuses(page.stream), ["success", "success"]);
  },

  async "edits and regenerates"() {
    const page = await open();
    // The hook's `parentCheckpointId` is right only for the last message, so an edit reads history.
    async function forkBefore(index) {
      const { client, threadId, messages } = page.stream;
      const history = await client.threads.getHistory(threadId, { limit: 100 });
      const first = history.findLast((state) => state.values.messages?.some((each) => each.id === messages[index].id));
      return { forkFrom: first.parent_checkpoint.checkpoint_id };
    }
    await page.say("one");
    await page.say("tow");
    await page.shows([...turn("one"), ...turn("tow")]);
    await page.say("two", await forkBefore(2));
    await page.shows([...turn("one"), ...turn("two")]);
    const replaced = page.stream.messages[3].id;
    await page.stream.submit(null, { forkFrom: page.forkPoints.get(replaced) });
    await eventually(() => assert.notEqual(page.stream.messages[3].id, replaced));
    await page.shows([...turn("one"), ...turn("two")]);
    await page.say("zero", await forkBefore(0));
    await page.shows(turn("zero"));
    await (await open(page.stream.threadId)).shows(turn("zero"));
  },

  async "shows a run's error"() {
    const page = await open();
    await page.say("boom");
    await eventually(() => assert.equal(page.stream.error?.message, "ValueError: boom requested"));
    await eventually(() => assert.deepEqual([page.lines()[0], page.stream.isLoading], ["human: boom", false]));
  },
};

const outcomes = await Promise.allSettled(Object.values(scenes).map((scene) => scene()));
const failures = Object.keys(scenes).flatMap((name, index) =>
  outcomes[index].status === "rejected" ? [`${name}: ${outcomes[index].reason.stack}`] : [],
);
process.stdout.write(failures.length ? failures.join("\n\n") : "ok\n", () => process.exit(failures.length));
