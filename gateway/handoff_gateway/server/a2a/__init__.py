"""A2A 1.0 over JSON-RPC: a task is a handoff, and its artifact is the reply.

`endpoint` takes a `Call` to one of the methods of `Tasks`. `messages` turns a message into a
handoff, `shapes` turns a handoff into A2A's JSON, and `following` streams its reply.
"""
