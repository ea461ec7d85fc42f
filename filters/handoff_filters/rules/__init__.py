"""What counts as a secret.

A *rule* has *anchors* (literals that wake it), patterns for the *lead* and the *value* that follow,
and a *check* that tells a credential from a placeholder. A *document* is a parsed rule file: the
built-in ones are in `builtin/`, and an operator's own go through `validation` first.
"""
