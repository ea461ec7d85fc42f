"""What counts as a secret.

A *rule* has *anchors* (literals that wake it), patterns for the *lead* and the *value* that follow,
and a *check* that tells a credential from a placeholder. A *document* is a parsed rule file: the
built-in ones are in `builtin/`, and an operator's own go through `validation` first.

Only built-in documents may use these keys:
- `words`: anchors from the lists of `words.toml`. To add a language, add its table there.
- `[forms.NAME]`: a fragment with examples, for one way to link a name to its value.
- `[rules.NAME.parts.PART]`: another way to find the same thing, reported under the rule's name.
  Switches and allowlists for a rule cover its parts.
- `scope`: a reader in `scopes/` that finds values after the lead, such as a column's cells.
- `verbatim`: after a plain `=` or `:`, a percent-encoded space, quote, `/` or `@` is in the value.
"""
