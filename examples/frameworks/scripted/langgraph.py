import uuid

from langchain_core.language_models import BaseChatModel
from langchain_core.language_models.chat_models import agenerate_from_stream
from langchain_core.messages import AIMessageChunk
from langchain_core.outputs import ChatGenerationChunk

from . import Call, Script, Thought


def model(*turns):
    return ScriptedModel(script=Script(turns))


class ScriptedModel(BaseChatModel):
    script: Script

    @property
    def _llm_type(self):
        return "scripted"

    def _generate(self, messages, **kwargs):
        raise NotImplementedError("a script plays under asyncio")

    async def _agenerate(self, messages, **kwargs):
        return await agenerate_from_stream(self._astream(messages))

    async def _astream(self, messages, **kwargs):
        index = 0
        async for step in self.script.play([message.model_dump() for message in messages]):
            if isinstance(step, Call):
                head = {"name": step.name, "id": uuid.uuid4().hex}
                for piece in step.pieces:
                    yield chunk(tool_call_chunks=[{**head, "args": piece, "index": index}])
                    head = {}
                index += 1
            elif isinstance(step, Thought):
                yield chunk(additional_kwargs={"reasoning_content": step.text})
            else:
                yield chunk(step)


def chunk(text="", **fields):
    return ChatGenerationChunk(message=AIMessageChunk(text, **fields))
