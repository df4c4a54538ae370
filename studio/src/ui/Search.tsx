import { SearchIcon } from "lucide-react";
import { useEffect, useState } from "react";
import { type Json, typed } from "../json";

/** Splits a search into its `key=value` pairs, where a value may be quoted, and its other words. */
export function readSearch(text: string) {
  const pairs: [string, Json][] = [];
  const words: string[] = [];
  for (const [word, key, value] of text.matchAll(/([^\s=]+)=("(?:[^"\\]|\\.)*"|\S*)|\S+/g)) {
    if (key) pairs.push([key, typed(value ?? "")]);
    else words.push(word);
  }
  return { pairs, words };
}

interface Props {
  label: string;
  hint: string;
  text: string;
  onSearch: (text: string) => void;
}

/** A search box, which the `/` key focuses. */
export function Search({ label, hint, text, onSearch }: Props) {
  const [draft, setDraft] = useState(text);
  useEffect(() => setDraft(text), [text]);
  return (
    <label className="search">
      <SearchIcon />
      <input
        type="search"
        aria-label={label}
        placeholder={hint}
        value={draft}
        onChange={({ target }) => {
          setDraft(target.value);
          if (!target.value) onSearch("");
        }}
        onKeyDown={(event) => {
          if (event.key === "Enter" && !event.nativeEvent.isComposing) onSearch(draft.trim());
        }}
      />
      <kbd>/</kbd>
    </label>
  );
}
