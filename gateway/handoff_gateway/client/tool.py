"""An agent as a function that a model can call."""

import re
from typing import TYPE_CHECKING, Any

from handoff_gateway.client.errors import HandoffError, Refused
from handoff_gateway.client.subtasks import Subtask, SubtaskResult, run_one
from handoff_gateway.protocol.codec import encode
from handoff_gateway.protocol.envelope import MAX_SUMMARY_WORDS

if TYPE_CHECKING:
    from handoff_gateway.client.delegation import Delegator, Options


class Tool:
    """Made by `as_tool`. `name`, `description` and `parameters` are what a model's API asks for."""

    def __init__(
        self,
        parent: "Delegator",
        to: str,
        name: str | None,
        description: str | None,
        options: "Options",
    ) -> None:
        self.name = name or re.sub(r"[^\w-]", "_", f"task_{to}")[:64]
        self.description = description or f"Hand a task to the agent {to}, and get its answer."
        self.parameters: dict[str, Any] = {
            "type": "object",
            "properties": {
                "objective": {"type": "string", "description": "What the agent is to achieve."},
                "context": {
                    "type": "string",
                    "description": "All that it needs to know. It sees none of this conversation.",
                },
            },
            "required": ["objective"],
            "additionalProperties": False,
        }
        self._parent = parent
        self._to = to
        self._options = options

    async def __call__(self, objective: str, context: str = "") -> str:
        """The answer as text. A refusal or failure is text too, so that the model can act on it."""
        request = f"{objective}\n\n{context}" if context else objective
        options: Options = {**self._options, "data": request}
        subtask = Subtask(self._to, summary_of(objective), **options)
        return answer_text(await run_one(self._parent, subtask, None))


def summary_of(text: str) -> str:
    """As much of a text as a summary can hold."""
    words = re.match(rf"\s*(?:\S+(?:\s+|\Z)){{0,{MAX_SUMMARY_WORDS}}}", text)
    assert words is not None
    return words[0].strip()


def answer_text(outcome: SubtaskResult) -> str:
    if isinstance(outcome.error, Refused):
        return encode({"refused": outcome.error.refusal}).decode()
    if isinstance(outcome.error, HandoffError):
        return encode({"error": str(outcome.error)}).decode()
    if outcome.error:
        raise outcome.error
    if outcome.text or outcome.result is None:
        return outcome.text
    return outcome.result if isinstance(outcome.result, str) else encode(outcome.result).decode()
