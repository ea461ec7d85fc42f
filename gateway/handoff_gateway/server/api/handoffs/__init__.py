"""`/v1/handoffs` and `/v1/inbox`: every handoff operation, for clients with no WebSocket.

`operations` has the one-shot requests, `upload` writes a stream from a body, `following` reads one
as server-sent events, and `inbox` hands out offers. `Turns` keeps one writer's requests in order.
"""
