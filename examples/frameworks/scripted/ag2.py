from ag2 import events
from ag2.config import ModelConfig

from . import Call, Script, Thought


def model(*turns):
    return ScriptedModel(Script(turns))


class ScriptedModel(ModelConfig):
    def __init__(self, script):
        self.script = script

    def copy(self):
        return self

    def create(self):
        return self

    async def __call__(self, messages, context, **kwargs):
        text, calls = "", []
        given = [[*context.prompt, dict(context.variables)], *(it.to_dict() for it in messages)]
        async for step in self.script.play(given):
            if isinstance(step, Call):
                calls.append(events.ToolCallEvent(step.name, arguments=step.arguments))
            elif isinstance(step, Thought):
                await context.send(events.ModelReasoning(step.text))
            else:
                text += step
                await context.send(events.ModelMessageChunk(step))
        message = events.ModelMessage(text) if text else None
        return events.ModelResponse(message, tool_calls=events.ToolCallsEvent(calls))
