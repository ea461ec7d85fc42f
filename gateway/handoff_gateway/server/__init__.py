"""The gateway over HTTP and WebSockets. Each line imports only from those below it.

process             starts, supervises and stops a gateway
app                 puts the routes and services into one aiohttp application
console, telemetry  what the operator sees
relay, rooms, a2a   other protocols; `filtering` is what the first two share
api                 how a route is declared, and the gateway's own routes
auth                who is calling, and their open connections
transport           sockets, event streams and responses, on aiohttp's internals
"""
