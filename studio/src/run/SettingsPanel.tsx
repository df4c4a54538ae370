import { useEffect, useId, useState } from "react";
import { Refusal } from "../api/http";
import { useAssistant, useAssistants } from "../api/queries";
import type { Assistant, Breakpoints, Graph, Schema, Settings } from "../api/types";
import { literal } from "../forms/controls";
import { Editor } from "../forms/Editor";
import { Faults } from "../forms/Form";
import { isObject, type Json } from "../json";
import { Button } from "../ui/basics";
import { defaultsOf, type Launcher } from "./launcher";

const pairsOf = (value: Json | undefined) =>
  Object.entries(isObject(value) ? value : {}).map(([key, each]) => `${key}=${literal(each)}`);

const listed = (nodes: Breakpoints) => (nodes === "*" ? "every step" : nodes.join(", "));

const stopsOf = ({ before, after }: Settings) =>
  [
    before.length && `stops before ${listed(before)}`,
    after.length && `stops after ${listed(after)}`,
  ].filter(Boolean);

/** A key that is not set gets the assistant's value, so that is the default to show. */
function withDefaults(schema: Schema, defaults: Json | undefined): Schema {
  if (!isObject(defaults)) return schema;
  const properties = { ...schema.properties };
  for (const [key, value] of Object.entries(defaults)) {
    properties[key] = { ...properties[key], default: value };
  }
  const required = schema.required?.filter((key) => !Object.hasOwn(defaults, key));
  return { ...schema, properties, required, additionalProperties: !schema.properties };
}

const configSchema = (assistant: Assistant | undefined): Schema => ({
  type: "object",
  properties: {
    configurable: withDefaults({ type: "object" }, assistant?.config.configurable),
    recursion_limit: { type: "integer", default: assistant?.config.recursion_limit },
  },
});

/** The assistant, context, config and breakpoints of the next run. Closed, it still names them. */
export function SettingsPanel(props: { launcher: Launcher; forms: Graph["forms"] | undefined }) {
  const { settings, change, refusal } = props.launcher;
  const id = useId();
  const assistant = useAssistant(settings.assistant);
  const others = (useAssistants() ?? []).filter(({ graph_id }) => graph_id === assistant?.graph_id);
  const [isOpen, setOpen] = useState(false);
  useEffect(() => {
    const faults = refusal instanceof Refusal ? refusal.faults : [];
    if (faults.some(({ loc }) => ["context", "config"].includes(`${loc[0]}`))) setOpen(true);
  }, [refusal]);

  const { configurable, ...config } = isObject(settings.config) ? settings.config : {};
  const given = [settings.context, configurable, config].flatMap(pairsOf);
  const stops = stopsOf(settings);
  const hasContext = !props.forms || !!props.forms.context || pairsOf(settings.context).length > 0;
  function choose(chosen: string) {
    const defaults = defaultsOf(
      chosen,
      others.find((each) => each.assistant_id === chosen),
    );
    change({ assistant: chosen, config: defaults.config, context: defaults.context });
  }
  return (
    <details
      className="settings"
      open={isOpen}
      onToggle={(event) => setOpen(event.currentTarget.open)}
    >
      <summary>
        Settings{" "}
        <code>
          {[others.length > 1 && assistant?.name, ...given, ...stops].filter(Boolean).join(" · ")}
        </code>
      </summary>
      {isOpen && (
        <Faults value={refusal}>
          <div className="stack">
            {others.length > 1 && (
              <div className="field">
                <label htmlFor={id}>Assistant</label>
                <select
                  id={id}
                  value={assistant?.assistant_id}
                  onChange={({ target }) => choose(target.value)}
                >
                  {others.map(({ assistant_id, name }) => (
                    <option key={assistant_id} value={assistant_id}>
                      {name}
                    </option>
                  ))}
                </select>
              </div>
            )}
            {hasContext && (
              <>
                <h2>Context</h2>
                <Editor
                  name="Context"
                  schema={withDefaults(
                    props.forms?.context ?? { type: "object" },
                    assistant?.context,
                  )}
                  value={settings.context}
                  onChange={(context = {}) => change({ context })}
                />
              </>
            )}
            <h2>Config</h2>
            <Editor
              name="Config"
              schema={configSchema(assistant)}
              value={settings.config}
              onChange={(config = {}) => change({ config })}
            />
            {stops.length > 0 && (
              <div className="actions">
                <Button onClick={() => change({ before: [], after: [] })}>Clear breakpoints</Button>
              </div>
            )}
          </div>
        </Faults>
      )}
    </details>
  );
}
