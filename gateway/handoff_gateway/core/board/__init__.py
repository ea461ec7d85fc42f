"""The blackboard: JSON *entries* under keys, each with its latest *versions*.

An agent may read its own keys, those that the config *grants* it, and those that a handoff has
handed to it. A *watcher* is told which keys change.
"""
