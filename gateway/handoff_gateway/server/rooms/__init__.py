"""Rooms: what one member sends goes, scanned, to all the others.

A *member* is one WebSocket in a room; a *listener* is one that may not send. `MemberInput` scans
what a member sends, and `RoomRegistry` delivers it, on this node and on the others. Nobody waits
for a slow member: its frames are queued, and past `max_backlog_bytes` it is closed.
"""
