"""The `/v1` routes and the native WebSocket."""
