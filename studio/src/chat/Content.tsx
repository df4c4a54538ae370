// A message's blocks: text, reasoning, pictures, and any other as its JSON.
import { asText, isObject, type Json, type JsonObject } from "../json";
import { Text, Value } from "../ui/Value";
import { Link, Markdown } from "./Markdown";
import { allBlocksOf, type Message, reasoningOf, roleOf, textOfBlock } from "./messages";

// Providers repeat a message's tool calls among its blocks.
const CALL_BLOCKS = ["tool_use", "tool_call", "function_call"];
const INLINE_PICTURE = /^data:image\/(png|jpeg|gif|webp);base64,/;

/** The address of a picture, as LangChain, OpenAI or Anthropic writes it. */
function addressOf(block: JsonObject): string | undefined {
  if (!["image", "image_url"].includes(asText(block.type))) return undefined;
  const given = block.image_url ?? block.source ?? block;
  if (!isObject(given)) return asText(given);
  const data = given.base64 ?? given.data;
  if (data) return `data:${given.mime_type ?? given.media_type};base64,${data}`;
  return given.url ? asText(given.url) : undefined;
}

function Block({ block, message }: { block: Json; message: Message }) {
  const [text, reasoning] = [textOfBlock(block), reasoningOf(block)];
  if (reasoning !== undefined) {
    return (
      <details className="reasoning">
        <summary>Reasoning</summary>
        <Markdown text={reasoning || "The provider does not show it."} />
      </details>
    );
  }
  if (text !== undefined) {
    // What people and tools wrote is shown exactly as the model gets it.
    return roleOf(message) === "assistant" ? (
      <Markdown text={text} />
    ) : (
      <p className="text" dir="auto">
        <Text>{text}</Text>
      </p>
    );
  }
  const picture = isObject(block) ? addressOf(block) : undefined;
  if (picture && INLINE_PICTURE.test(picture))
    return <img src={picture} alt="Sent in the message" />;
  if (picture && !picture.startsWith("data:")) {
    return (
      <p className="text">
        <Link href={picture}>Picture: {picture}</Link>
      </p>
    );
  }
  const isCall = isObject(block) && CALL_BLOCKS.includes(asText(block.type));
  return isCall && message.tool_calls?.length ? null : <Value value={block} depth={0} />;
}

export function Content({ message }: { message: Message }) {
  return allBlocksOf(message).map((block, index) => (
    <Block key={index} block={block} message={message} />
  ));
}
