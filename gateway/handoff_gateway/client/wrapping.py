"""How a blocking class is made from its async namesake."""

from collections.abc import AsyncIterator, Callable, Coroutine, Iterator
from functools import wraps
from typing import TYPE_CHECKING, Any, Concatenate, Generic, ParamSpec, TypeVar

from handoff_gateway.client.threads import LoopThread

T = TypeVar("T")
P = ParamSpec("P")


class Wrapper(Generic[T]):
    """Has the attributes of `inner`, whose coroutines run on `loop`."""

    def __init__(self, loop: LoopThread, inner: T) -> None:
        self._loop = loop
        self._inner = inner

    def __repr__(self) -> str:
        return repr(self._inner)

    def __dir__(self) -> list[str]:
        """For a notebook's completion."""
        return [*super().__dir__(), *(name for name in dir(self._inner) if name[0] != "_")]

    if not TYPE_CHECKING:  # Hidden, so that a type checker still reports unknown attributes.

        def __getattr__(self, name):
            if name.startswith("_"):
                raise AttributeError(name)
            try:
                return getattr(self._inner, name)
            except AttributeError as error:
                raise AttributeError(str(error).replace("await ", "")) from None


def waits(
    method: Callable[Concatenate[Any, P], Coroutine[Any, Any, T]],
) -> Callable[Concatenate[Any, P], T]:
    @wraps(method)
    def blocking(self: Wrapper[Any], /, *args: P.args, **kwargs: P.kwargs) -> T:
        return self._loop.run(method(self._inner, *args, **kwargs))

    return blocking


def iterates(
    method: Callable[Concatenate[Any, P], AsyncIterator[T]],
) -> Callable[Concatenate[Any, P], Iterator[T]]:
    @wraps(method)
    def blocking(self: Wrapper[Any], /, *args: P.args, **kwargs: P.kwargs) -> Iterator[T]:
        return self._loop.iterate(method(self._inner, *args, **kwargs))

    return blocking
