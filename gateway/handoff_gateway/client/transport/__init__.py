"""The SDK's connection to the gateway, and the buffers that outlive it."""
