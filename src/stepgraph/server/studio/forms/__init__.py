"""The one path between the page's forms and Python values.

- `showing` turns a value into the JSON that the page shows, and `schemas` turns a type into the
  JSON Schema of its form.
- `reading` turns JSON that a person entered into a value of a declared type.
- `changes` applies an edit to a stored value. The page sends only what it changed, so whatever
  was left alone never passes through JSON and keeps its type.
- `graphs` says which types a graph declares for its input, state and context.
"""
