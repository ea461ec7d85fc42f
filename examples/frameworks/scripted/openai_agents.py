import uuid

from agents import Model, ModelResponse, Usage, set_tracing_disabled
from agents.testing import assistant_message, function_call
from openai.types import responses

from . import Call, Script, Thought

set_tracing_disabled(True)  # Or the SDK uploads each run to OpenAI.


def model(*turns):
    return ScriptedModel(Script(turns))


class ScriptedModel(Model):
    def __init__(self, script):
        self.script = script

    async def get_response(self, *args, **kwargs):
        events = [event async for event in self.stream_response(*args, **kwargs)]
        return ModelResponse(events[-1].response.output, Usage(), None)

    async def stream_response(self, system_instructions, input, *args, **kwargs):
        text, calls = "", []
        async for step in self.script.play([system_instructions, *input]):
            if isinstance(step, Call):
                call_id = uuid.uuid4().hex
                call = function_call(step.name, step.arguments, call_id=call_id, item_id=call_id)
                calls.append(call)
                yield responses.ResponseOutputItemAddedEvent.model_construct(
                    type="response.output_item.added", item=call, output_index=len(calls)
                )
                for piece in step.pieces:
                    yield responses.ResponseFunctionCallArgumentsDeltaEvent.model_construct(
                        type="response.function_call_arguments.delta",
                        delta=piece,
                        output_index=len(calls),
                    )
            elif isinstance(step, Thought):
                yield responses.ResponseReasoningTextDeltaEvent.model_construct(
                    type="response.reasoning_text.delta", delta=step.text
                )
            else:
                text += step
                yield responses.ResponseTextDeltaEvent.model_construct(
                    type="response.output_text.delta", delta=step
                )
        said = [assistant_message(text, item_id=uuid.uuid4().hex)] if text else []
        response = responses.Response.model_construct(id="scripted", output=said + calls)
        yield responses.ResponseCompletedEvent.model_construct(
            type="response.completed", response=response
        )
