"""Tables that describe model and agent protocols. `messages` applies them.

A *dialect* is one protocol's table, written in the terms of `spec`: its *texts* are fields whose
values join up across events, its *ends* are events that finish them, and its *opaque* fields pass
unscanned. `catalog` lists every dialect, and recognises a message's.
"""
