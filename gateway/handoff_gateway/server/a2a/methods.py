"""A2A's methods, for one caller and one agent or route."""

from collections.abc import Sequence
from datetime import datetime
from typing import Annotated, Any

from msgspec import Meta, Struct

from handoff_gateway.core import indexes
from handoff_gateway.core.gateway import Gateway
from handoff_gateway.core.handoffs import lifecycle
from handoff_gateway.core.handoffs.record import Handoff
from handoff_gateway.core.handoffs.repository import ActiveHandoff
from handoff_gateway.core.peer import Peer
from handoff_gateway.protocol import requests
from handoff_gateway.protocol.codec import convert, encode
from handoff_gateway.protocol.envelope import OPERATOR
from handoff_gateway.protocol.errors import Code, GatewayError
from handoff_gateway.server.a2a import shapes
from handoff_gateway.server.a2a.following import reply_text
from handoff_gateway.server.a2a.messages import Message, answer, open_handoff
from handoff_gateway.server.a2a.rpc import Json, Reason, RpcError

_MAX_LISTED = 1000  # A listing looks at this many of the caller's latest handoffs.
_NO_PUSH = Reason.PUSH_NOTIFICATION_NOT_SUPPORTED, "push notifications are off; stream instead"
_DECLINED = {
    "CreateTaskPushNotificationConfig": _NO_PUSH,
    "GetTaskPushNotificationConfig": _NO_PUSH,
    "ListTaskPushNotificationConfigs": _NO_PUSH,
    "DeleteTaskPushNotificationConfig": _NO_PUSH,
    "GetExtendedAgentCard": (Reason.UNSUPPORTED_OPERATION, "there is no extended card"),
}


class _Configuration(Struct, frozen=True, rename="camel"):
    return_immediately: bool = False
    task_push_notification_config: Any = None


class _Send(Struct, frozen=True):
    message: Message
    configuration: _Configuration | None = None


class _OnTask(Struct, frozen=True):
    id: str


class _List(Struct, frozen=True, rename="camel"):
    context_id: str = ""
    status: str = ""
    page_size: Annotated[int, Meta(ge=1, le=100)] = 50
    page_token: str = ""
    status_timestamp_after: Annotated[datetime, Meta(tz=True)] | None = None
    include_artifacts: bool = False


class Tasks:
    """The handoffs from one caller to one agent or route, as A2A tasks."""

    def __init__(self, gateway: Gateway, peer: Peer, name: str) -> None:
        self._gateway = gateway
        self._peer = peer
        self._name = name

    async def send(self, params: Any) -> tuple[ActiveHandoff, bool]:
        """The new or answered task, and whether the client wants to wait for its end."""
        request = convert(params, _Send)
        configuration = request.configuration or _Configuration()
        if configuration.task_push_notification_config:
            raise RpcError(*_NO_PUSH)
        if task_id := request.message.task_id:
            active = await self._find(task_id)
            if not shapes.asks(active.handoff) or self._peer.agent != active.handoff.sender:
                why = "the task is not waiting for input; send this with the `contextId` alone"
                raise RpcError(Reason.UNSUPPORTED_OPERATION, why)
            await answer(self._gateway, self._peer, active, request.message)
        else:
            active = await open_handoff(self._gateway, self._peer, self._name, request.message)
        return active, not configuration.return_immediately

    async def subscribe(self, params: Any) -> ActiveHandoff:
        active = await self._find(convert(params, _OnTask).id)
        if active.handoff.verdict:
            raise RpcError(Reason.UNSUPPORTED_OPERATION, "the task has ended; use GetTask")
        return active

    async def get(self, params: Any) -> Json:
        return await self.describe(await self._find(convert(params, _OnTask).id))

    async def cancel(self, params: Any) -> Json:
        active = await self._find(convert(params, _OnTask).id)
        try:
            await self._gateway.perform(self._peer, requests.Cancel(id=active.handoff.id))
        except GatewayError as error:
            if error.code != Code.WRONG_STATE:
                raise
            raise RpcError(Reason.TASK_NOT_CANCELABLE, "the task has ended") from None
        return await self.describe(active)

    async def list(self, params: Any) -> Json:
        request, gateway = convert(params, _List), self._gateway
        index = indexes.ALL if self._peer.agent == OPERATOR else indexes.party(self._peer.agent)
        members = await gateway.store.members(index, limit=_MAX_LISTED, reverse=True)
        found = [
            handoff
            for handoff in await gateway.repository.load(members)
            if self._is_mine(handoff) and _is_wanted(handoff, request)
        ]
        found.sort(key=shapes.changed_at, reverse=True)
        ids = [handoff.id for handoff in found]
        if request.page_token and request.page_token not in ids:
            raise RpcError(Reason.INVALID_PARAMS, "`pageToken` is not valid now; list again")
        start = ids.index(request.page_token) if request.page_token else 0
        end = start + request.page_size
        tasks = await self._in_full(ids[start:end]) if request.include_artifacts else None
        tasks = tasks or [shapes.bare_task(handoff) for handoff in found[start:end]]
        following = start + len(tasks)
        return {
            "tasks": tasks,
            "nextPageToken": ids[following] if following < len(ids) else "",
            "pageSize": request.page_size,
            "totalSize": len(found),
        }

    async def describe(self, active: ActiveHandoff) -> Json:
        # The record is taken first, so that a task is never ahead of its text.
        handoff = active.handoff
        return shapes.task(handoff, await reply_text(self._gateway, self._peer, active, handoff))

    async def _in_full(self, ids: Sequence[str]) -> Sequence[Json]:
        """The tasks with their artifacts, until they fill a frame."""
        tasks, room = [], self._gateway.config.limits.frame_bytes
        for task_id in ids:
            tasks.append(await self.describe(await self._find(task_id)))
            if (room := room - len(encode(tasks[-1]))) < 0:
                break
        return tasks

    async def _find(self, task_id: str) -> ActiveHandoff:
        active = await self._gateway.repository.current(task_id)
        if not self._is_mine(active.handoff):
            raise lifecycle.unknown_id()
        return active

    def _is_mine(self, handoff: Handoff) -> bool:
        return handoff.envelope.to == self._name and self._peer.agent in (handoff.sender, OPERATOR)


def unsupported(method: str) -> RpcError:
    if method.startswith(("message/", "tasks/", "agent/")):
        why = f"this is a method of A2A 0.3; the gateway speaks {shapes.VERSION}"
        return RpcError(Reason.VERSION_NOT_SUPPORTED, why)
    return RpcError(*_DECLINED.get(method, (Reason.METHOD_NOT_FOUND, "A2A has no such method")))


def _is_wanted(handoff: Handoff, request: _List) -> bool:
    since = request.status_timestamp_after
    return (
        request.context_id in ("", shapes.context_of(handoff))
        and request.status in ("", "TASK_STATE_UNSPECIFIED", shapes.state_of(handoff))
        and (since is None or shapes.changed_at(handoff) >= since.timestamp())
    )
