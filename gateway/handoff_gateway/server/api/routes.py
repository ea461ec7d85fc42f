"""The one declaration of a route, from which the router and `/openapi.json` are both made.

    routes = Routes("board")

    @routes.add("GET /v1/board", "List keys", events.Page, query=requests.ListKeys)
    async def list_keys(request: web.Request, caller: Caller) -> web.Response: ...

A route needs a token unless its `who` says otherwise. `app.py` lists each module's `routes`.
"""

from collections.abc import Awaitable, Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeAlias

from aiohttp import web

from handoff_gateway.core.gateway import Gateway
from handoff_gateway.server.auth.access import Caller, authenticate

JSON, TEXT, SSE = "application/json", "text/plain", "text/event-stream"
Handler: TypeAlias = Callable[[web.Request, Caller], Awaitable[web.StreamResponse]]


@dataclass(eq=False)
class Route:
    """A method and a path, who may call them, and the types that they take and give."""

    method: str  # `*` is any method.
    path: str  # In aiohttp's syntax.
    tag: str
    summary: str  # A route without one is left out of the document.
    answers: Mapping[int, Any]  # By status; None for no body, or one that is not described.
    who: Callable[[web.Request], Awaitable[Caller]] = authenticate
    name: str = ""  # The `operationId`, if not the handler's name.
    query: type | None = None
    extra_query: Mapping[str, Any] = field(default_factory=dict)  # JSON Schemas, by parameter.
    headers: Sequence[str] = ()
    body: Any = None
    takes: str = JSON
    gives: str = JSON
    # Fields of `query` or `body` that the route does not take from there, or changes.
    without: Collection[str] = ()
    optional: Sequence[str] = ()
    required: Sequence[str] = ()
    nullable: Sequence[str] = ()
    handler: Handler = field(init=False)

    def __call__(self, handler: Handler) -> Handler:
        self.handler, self.name = handler, self.name or handler.__name__
        return handler

    async def serve(self, request: web.Request) -> web.StreamResponse:
        return await self.handler(request, await self.who(request))


class Routes(list[Route]):
    """One module's routes, under one OpenAPI tag."""

    def __init__(self, tag: str) -> None:
        self._tag = tag

    def add(self, line: str, summary: str = "", answer: Any = None, **details: Any) -> Route:
        """A decorator. `answer` is the type of a 200's body, or a dict of types by status."""
        method, path = line.split()
        answers = answer if isinstance(answer, dict) else {200: answer}
        self.append(route := Route(method, path, self._tag, summary, answers, **details))
        return route


GATEWAY = web.AppKey("gateway", Gateway)
ROUTES = web.AppKey("routes", tuple[Route, ...])


def install(app: web.Application, *tables: Routes, prefix: str = "") -> None:
    app[ROUTES] = tuple(route for table in tables for route in table)
    for route in app[ROUTES]:
        if route.method == "GET":  # A HEAD of an event stream would never end.
            app.router.add_get(prefix + route.path, route.serve, allow_head=route.gives != SSE)
        else:
            app.router.add_route(route.method, prefix + route.path, route.serve)
