"""A handoff: one piece of work that a *caller* gives to a *callee*.

Its *record* is what is stored, and changes only by the transitions in `lifecycle`. An *attempt*
is one try with one callee, and the *verdict* is the outcome. An *active handoff* is a node's copy
of the record, with its writers. A *feed* tells one client what has changed.
"""
