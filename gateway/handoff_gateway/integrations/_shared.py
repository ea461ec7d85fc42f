"""What `guard`, `handler` and `remote` do alike in every framework."""

import asyncio
import copy
import dataclasses
import re
from collections import deque
from collections.abc import AsyncGenerator, Hashable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any, NamedTuple, TypedDict, TypeVar, cast

import msgspec

from handoff_filters import Redactor, Scanner
from handoff_filters.messages import Dialect, Guard, Policy, StreamAborted, Values
from handoff_gateway.client import Refusal, Refused, Subtask, SubtaskResult, Task
from handoff_gateway.client.delegation import Delegator, Options, answer_text, run_one, summary_of
from handoff_gateway.client.errors import HandoffError
from handoff_gateway.integrations._split_secrets import redact_for_transcript, redact_split_secrets

T = TypeVar("T")

_HISTORY = Dialect("history", recognise=(), spelled=frozenset({"logprobs"}))


@contextmanager
def requires(extra: str) -> Iterator[None]:
    """Around a framework's imports."""
    try:
        yield
    except ModuleNotFoundError as error:
        message = f"{error}. Install it with: pip install 'handoff-gateway[{extra}]'"
        raise ModuleNotFoundError(message, name=error.name) from None


# guard


def require_hooks(owner: object, *names: str) -> None:
    """Raise if a framework lacks a hook, since overriding one that is gone redacts nothing."""
    for name in names:
        if not hasattr(owner, name):
            where = getattr(owner, "__name__", type(owner).__name__)
            raise RuntimeError(
                f"guard() cannot attach to this version of the framework: {where} has no `{name}`"
            )


class GuardOptions(TypedDict, total=False):
    """The keyword arguments of every framework's `guard`."""

    trusted: Iterable[str]  # The names of those who get credentials as they are.
    secrets: Iterable[str]  # Values to redact wherever they stand.
    redactor: Redactor


class Scrubber:
    """Makes redacted copies of a framework's objects, and never changes the originals.

    It looks inside the standard containers, dataclasses, Pydantic models and the `records`
    types. Any other object, such as a database client, is passed on as it is.
    """

    def __init__(self, options: GuardOptions, records: tuple[type, ...] = ()) -> None:
        if unknown := options.keys() - GuardOptions.__annotations__.keys():
            raise TypeError(f"guard() has no option {min(unknown)!r}")
        for name, value in options.items():
            if isinstance(value, str):
                raise TypeError(f"`{name}` cannot be one string")
        self.trusted = frozenset(options.get("trusted", ()))
        self._secrets = tuple(options.get("secrets", ()))
        self._redactor = options.get("redactor") or Redactor()
        self._records = records
        self.scanner()  # Refuses a bad secret now, not in the middle of a run.

    def scanner(self) -> Scanner:
        return self._redactor.scanner(self._secrets)

    def __call__(self, value: T, scanner: Scanner | None = None) -> T:
        """The same object if it is clean. `scanner` carries what was found earlier."""
        guard = Guard(Policy(self._redactor))
        guard.scanner = scanner or self.scanner()
        found = guard.scanner.finding_count
        try:
            view = self._view(value)
            clean = copy.deepcopy(view)
            redact_split_secrets(clean, guard.scanner)
            clean = Values(guard, _HISTORY, frozenset()).redact(clean)
            if guard.scanner.finding_count > found:
                # A value may stand bare before the place that gave it away.
                clean = Values(guard, _HISTORY, frozenset()).redact(clean)
        except (RecursionError, StreamAborted):
            raise ValueError("a value is too deeply nested to redact, or holds itself") from None
        return cast(T, self._patched(value, view, clean))

    def _fields(self, value: Any) -> dict[str, Any] | None:
        if hasattr(type(value), "model_fields"):
            return dict(value)
        if dataclasses.is_dataclass(value) and not isinstance(value, type):
            return {it.name: getattr(value, it.name, None) for it in dataclasses.fields(value)}
        return vars(value) if isinstance(value, self._records) else None

    def _view(self, value: Any) -> Any:
        """The value as JSON, with null for what cannot be read."""
        if value is None or isinstance(value, str | int):
            return value
        if isinstance(value, list | tuple | set | frozenset | deque):
            return [self._view(item) for item in value]
        if isinstance(value, bytes):
            with suppress(UnicodeDecodeError):
                return value.decode()
        if isinstance(value, Exception):
            return str(value)
        entries = value if isinstance(value, Mapping) else self._fields(value)
        if entries is None:
            return None
        return {_key(key): self._view(item) for key, item in entries.items()}

    def _patched(self, value: Any, view: Any, clean: Any) -> Any:
        """A copy of the value that differs from it where `clean` differs from its view."""
        if view == clean:
            return value
        if isinstance(value, bytes):
            return clean.encode()
        if isinstance(value, Exception):
            return RuntimeError(clean)
        if not isinstance(view, list | dict) or not clean:  # Logprobs are emptied.
            return clean
        if isinstance(view, list):
            items = [self._patched(*each) for each in zip(value, view, clean, strict=True)]
            return getattr(type(value), "_make", type(value))(items)
        entries = value if isinstance(value, Mapping) else self._fields(value) or {}
        patched = {
            key if name == _key(key) else name: self._patched(item, view[_key(key)], cleaned)
            for (key, item), (name, cleaned) in zip(entries.items(), clean.items(), strict=True)
        }
        if isinstance(value, Mapping):
            return patched
        changes = {name: item for name, item in patched.items() if item is not entries[name]}
        if hasattr(value, "model_copy"):
            return value.model_copy(update=changes)
        record = copy.copy(value)
        for name, item in changes.items():
            object.__setattr__(record, name, item)  # It may be frozen.
        return record


def _key(key: object) -> str:
    return key if isinstance(key, str) else f"<{key!r}>"


# handler


class Message(NamedTuple):
    """One turn of a conversation, in no framework's own type."""

    role: str
    text: str


def as_text(value: Any) -> str:
    return value if isinstance(value, str) else msgspec.json.encode(value, enc_hook=str).decode()


def as_json(value: Any) -> Any:
    """An agent's structured output, as a handoff's result."""
    return msgspec.to_builtins(value, enc_hook=lambda model: model.model_dump(mode="json"))


async def read_task(task: Task) -> tuple[list[Message], str]:
    """The earlier turns of the task's thread, and its prompt once the request has ended."""
    request = "".join([text async for text in task.text()])
    history = []
    for turn in task.history:
        history.append(Message("user", _prompt(turn.summary, turn.request)))
        if answer := turn.reply or turn.result:
            history.append(Message("assistant", as_text(answer)))
    briefing = {name: getattr(task, name) for name in ("done", "todo", "facts", "params", "keys")}
    notes = [f"{name}: {as_text(value)}" for name, value in briefing.items() if value]
    return history, "\n\n".join([_prompt(task.summary, request), *notes])


def _prompt(summary: str, request: Any) -> str:
    text = "" if request is None else as_text(request)
    if text.lstrip().startswith(summary):
        return text
    return f"{summary}\n\n{text}" if text else summary


def needs_a_person() -> Refused:
    """For a run that paused, which must not look as though it had completed."""
    evidence = "the agent stopped to wait for approval or input"
    return Refused(Refusal("precondition", evidence))


class ReplyChannel:
    """A channel of the reply, which carries one message at a time.

    Agents that run in parallel take turns: mixed deltas would be unreadable, and would cut a
    credential into pieces that no rule knows. What waits is text that the framework holds anyway.
    """

    def __init__(self, task: Task, channel: str | None) -> None:
        self._task = task
        self._channel = channel
        self._open: dict[Hashable, list[str]] = {}  # By speaker: what is yet to be sent.
        self._queue: list[list[str]] = []  # In order of speaking. The first is live.
        self._gap = ""

    async def write(self, delta: str | None, speaker: Hashable = None) -> None:
        if not delta:
            return
        if speaker not in self._open:
            self._open[speaker] = [self._gap]
            self._queue.append(self._open[speaker])
            self._gap = "\n\n"
        self._open[speaker].append(delta)
        await self._flush()

    async def end(self, whole: str | None = None, speaker: Hashable = None) -> None:
        """End a message. `whole` is its text, which is sent if none of it was streamed."""
        if speaker not in self._open:
            await self.write(whole, speaker)
        self._open.pop(speaker, None)
        await self._flush()

    async def close(self) -> None:
        self._open.clear()
        await self._flush()

    async def _flush(self) -> None:
        while self._queue:
            unsent = self._queue[0]
            if text := "".join(unsent):
                unsent.clear()
                await self._task.send(text, channel=self._channel)
            if any(unsent is each for each in self._open.values()):
                return
            del self._queue[0]


class Reply:
    """A run's output as channels: the default one, `reasoning`, and `tool/{n}/{name}` per call."""

    def __init__(self, task: Task) -> None:
        self.text = ReplyChannel(task, None)
        self.reasoning = ReplyChannel(task, "reasoning")
        self._task = task
        self._calls: dict[tuple[Hashable, Hashable], str] = {}
        self._call_count = 0

    async def call(
        self, key: Hashable, name: str | None, arguments: str | None, speaker: Hashable = None
    ) -> None:
        """More of a tool call's JSON arguments. Only its first piece needs the name."""
        if (speaker, key) not in self._calls:
            self._call_count += 1
            label = re.sub(r"[^\w.-]", "_", name or "")[:100]
            self._calls[speaker, key] = f"tool/{self._call_count}/{label}"
        if arguments:
            await self._task.send(arguments, channel=self._calls[speaker, key])

    async def end(
        self, text: str | None = None, reasoning: str | None = None, speaker: Hashable = None
    ) -> None:
        """End one response of a model, and its calls. The texts are as for `ReplyChannel.end`."""
        await self.reasoning.end(reasoning, speaker)
        await self.text.end(text, speaker)
        for key in [key for key in self._calls if key[0] == speaker]:
            await self._task.end(channel=self._calls.pop(key))

    async def close(self) -> None:
        await self.reasoning.close()
        await self.text.close()


# remote


@dataclass(frozen=True)
class Remote:
    """An agent or a route behind the gateway."""

    gateway: Delegator
    to: str
    options: Options

    def __post_init__(self) -> None:
        # Now, since in a run a framework may show a tool's error to the model alone.
        if not isinstance(self.gateway, Delegator):
            raise TypeError("remote() takes the agent from the async `handoff_gateway.connect`")
        if unknown := self.options.keys() - (Options.__annotations__.keys() - {"id", "data"}):
            raise TypeError(f"remote() has no option {min(unknown)!r}")
        if self.options.get("mode") == "stream":
            raise ValueError('remote() sends its request whole, so `mode` cannot be "stream"')

    def __deepcopy__(self, memo: object) -> "Remote":
        return self  # Frameworks copy their agents and tools, and a connection cannot be copied.

    @property
    def identifier(self) -> str:
        """A name that every framework accepts."""
        return re.sub(r"\W|^(?=\d)", "_", self.to)

    async def ask(self, messages: Sequence[Message]) -> AsyncGenerator[str]:
        """Hand over a conversation, and yield the answer as it arrives.

        Raises as `Handoff.result` does. Closing or cancelling this cancels the handoff.
        """
        turns = [message._asdict() for message in messages if message.text]
        redact_for_transcript(turns)
        messages = [Message(**turn) for turn in turns]
        asked = next((text for role, text in reversed(messages) if role == "user"), "")
        transcript = "\n\n".join(f"{role}: {text}" for role, text in messages)
        options: Options = {**self.options, "data": transcript}
        if messages == [Message("user", asked)]:
            options["data"] = asked
        subtask = Subtask(self.to, summary_of(asked) or "Continue the conversation.", **options)
        arrivals: asyncio.Queue[str | SubtaskResult | Exception] = asyncio.Queue(1)

        async def run() -> None:
            try:
                await arrivals.put(await run_one(self.gateway, subtask, arrivals.put))
            except Exception as error:
                await arrivals.put(error)

        running = asyncio.create_task(run())
        try:
            while isinstance(arrival := await arrivals.get(), str):
                yield arrival
        finally:
            running.cancel()
            await asyncio.wait([running])
        if isinstance(arrival, Exception):
            raise arrival
        if arrival.error:
            raise arrival.error
        if not arrival.text and (result := answer_text(arrival)):
            yield result


def explain(error: HandoffError) -> str:
    """A refusal or a failure, in the words that `as_tool` has for a model."""
    return answer_text(SubtaskResult("", "", None, "", error))


def refusal_metadata(error: HandoffError) -> dict[str, Any]:
    """A refusal as plain data, which a session or a checkpoint can store."""
    return {"refusal": msgspec.to_builtins(error.refusal)} if isinstance(error, Refused) else {}


def refusal_in(metadata: Mapping[str, Any] | None) -> Refused | None:
    try:
        return Refused(msgspec.convert((metadata or {}).get("refusal"), Refusal))
    except msgspec.ValidationError:
        return None
