// The settings on the screen, and starting a run with exactly those.
import { useEffect, useState } from "react";
import { api, post } from "../api/http";
import type { Assistant, Settings } from "../api/types";
import { setDraft, useDraft } from "../drafts";
import { requireFinished } from "../forms/Form";
import { same } from "../json";

const TAB = "stepgraph.tab";

/** Stands for this browser tab, so that it can tell its own answers from those of others. */
export const tab =
  sessionStorage.getItem(TAB) ?? crypto.getRandomValues(new Uint32Array(2)).join("");
sessionStorage.setItem(TAB, tab);

export const defaultsOf = (id: string, assistant: Assistant | undefined): Settings => ({
  assistant: assistant?.assistant_id ?? id,
  config: { configurable: {}, ...assistant?.config },
  context: assistant?.context ?? {},
  before: [],
  after: [],
});

type Draft = { base: Settings; changed: Settings };

const draftKey = (scope: string) => `settings ${scope}`;
const contentOf = (base: Settings) => ({ ...base, run: null });

/** Has the launchers of a scope show `changed` in place of `base`. Without it, they show `base`. */
export function keepSettings(scope: string, base: Settings, changed?: Settings) {
  setDraft(draftKey(scope), changed && ({ base: contentOf(base), changed } satisfies Draft));
}

export interface Launcher {
  settings: Settings;
  change: (changes: Partial<Settings>) => void;
  /** Why the last request was refused, which may be a fault in the settings. */
  refusal: Error | null;
  /** Sends a request about a run, with the settings. */
  send: <T>(route: string, body: object) => Promise<T>;
}

/**
 * `base` holds the settings of the run that this one follows. Changes to them are a draft under
 * `scope`. It lapses when a run with other settings has begun, because the screen then shows those.
 */
export function useLauncher(scope: string, base: Settings): Launcher {
  const [draft] = useDraft<Draft | null>(draftKey(scope), null);
  const [refusal, setRefusal] = useState<Error | null>(null);
  const isCurrent = !!draft && same(draft.base, contentOf(base));
  useEffect(() => {
    if (draft && !isCurrent) keepSettings(scope, base);
  });
  const settings = isCurrent ? { ...draft.changed, run: base.run } : base;

  async function send<T>(route: string, body: object) {
    setRefusal(null);
    try {
      requireFinished({ context: settings.context, config: settings.config });
      return await post<T>(api(`threads/${route}`), { settings, tab, ...body });
    } catch (error) {
      setRefusal(error as Error);
      throw error;
    }
  }
  const change = (changes: Partial<Settings>) =>
    keepSettings(scope, base, { ...settings, ...changes });
  return { settings, change, refusal, send };
}
