"""The store that several gateways share: one namespace of a Redis 7 or Valkey server."""
