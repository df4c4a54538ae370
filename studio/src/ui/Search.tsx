import { SearchIcon } from "lucide-react";
import { useEffect, useState } from "react";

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
