"""`wrap`: a relay between a client and the server that it starts, for JSON-RPC on stdio.

The *client* is on this process's standard input and output, and the *server* is its child. A
*lane* carries one direction's lines through the same pump as a WebSocket's messages.
"""
