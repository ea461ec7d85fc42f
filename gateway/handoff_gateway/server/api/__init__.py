"""The `/v1` routes and the native WebSocket. `routes` says how to declare a `Route`."""
