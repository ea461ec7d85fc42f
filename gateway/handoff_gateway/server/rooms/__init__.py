"""Rooms: what one member sends goes, scanned, to all the others.

A *member* is one WebSocket in a room; a *listener* is one that may not send. A *raw* member sends
and gets bare frames, which `MemberInput` scans. Any other speaks `protocol/rooms.py`, in *messages*
that `MessageInput` scans and `History` keeps. `RoomRegistry` delivers both, on this node and on the
others. Nobody waits for a slow member: past `max_backlog_bytes` of queued frames it is closed.
"""
