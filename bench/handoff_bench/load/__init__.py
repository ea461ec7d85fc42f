"""The load generator. All of it runs in a process of its own, on plain blocking sockets."""
