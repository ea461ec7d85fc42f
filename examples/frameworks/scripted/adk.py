import json

from google.adk.models import BaseLlm, LlmResponse
from google.genai import types

from . import Call, Script, Thought


def model(*turns):
    return ScriptedModel(model="scripted", script=Script(turns))


class ScriptedModel(BaseLlm):
    script: Script

    async def generate_content_async(self, llm_request, stream=False):
        contents = [content.model_dump(exclude_none=True) for content in llm_request.contents]
        text, thought, calls = "", "", []
        async for step in self.script.play([llm_request.config.system_instruction, *contents]):
            if isinstance(step, Call):
                arguments = json.loads(step.arguments)
                part = types.Part.from_function_call(name=step.name, args=arguments)
                calls.append(part)
            elif isinstance(step, Thought):
                part = types.Part(text=step.text, thought=True)
                thought += step.text
            else:
                part = types.Part(text=step)
                text += step
            if stream:
                yield LlmResponse(content=types.ModelContent([part]), partial=True)
        parts = [types.Part(text=thought, thought=True), types.Part(text=text)]
        yield LlmResponse(
            content=types.ModelContent([part for part in parts if part.text] + calls),
            usage_metadata=types.GenerateContentResponseUsageMetadata(
                prompt_token_count=0, candidates_token_count=0
            ),
        )
