// The text of a conversation's messages, each in a field. The rest is edited in the JSON.
import { isObject, type Json } from "../json";
import { messagesIn } from "../run/Chat";
import { asMessage, roleOf } from "../run/messages";
import { Some } from "../ui/basics";

export function MessageFields(props: { state: Json | undefined; onChange: (state: Json) => void }) {
  const { state, onChange } = props;
  const messages = messagesIn(state);
  const texts = messages.flatMap((value, index) => {
    const message = asMessage(value);
    if (!message || !isObject(value) || typeof message.content !== "string") return [];
    if (!message.content && message.tool_calls?.length) return [];
    function change(content: string) {
      const all = messages.with(index, { ...(value as object), content });
      onChange(isObject(state) ? { ...state, messages: all } : all);
    }
    return [{ index, role: roleOf(message), text: message.content, change }];
  });
  return (
    <Some of={texts} helping={4} fromEnd>
      {({ index, role, text, change }) => (
        <div key={index} className="field">
          <div>
            <label htmlFor={`message-${index}`}>messages[{index}]</label>
            <small>{role}</small>
          </div>
          <textarea
            id={`message-${index}`}
            rows={1}
            dir="auto"
            value={text}
            onChange={({ target }) => change(target.value)}
          />
        </div>
      )}
    </Some>
  );
}
