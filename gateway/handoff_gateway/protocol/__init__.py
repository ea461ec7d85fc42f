"""What goes over the wire. Shared by the server and the SDK."""
