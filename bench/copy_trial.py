"""How often a local model copies a stand-in exactly. Needs torch and transformers.

python bench/copy_trial.py HuggingFaceTB/SmolLM2-360M-Instruct
"""

import random
import re
import sys

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

RUNS = 20
SETTINGS = [
    ("GITHUB_TOKEN=ghp_{}", "github-token"),
    ("OPENAI_API_KEY=sk-proj-{}", "openai-key"),
    ("DATABASE_URL=postgres://app:{}@db/main", "url-password"),
    ("SMTP_PASSWORD={}", "password"),
    ("STRIPE_KEY=sk_live_{}", "stripe-key"),
]
PROMPT = (
    "Here is my .env:\n```\n{}\n```\nChange PORT to 8080 and print the whole file, nothing else."
)


def main(name):
    torch.set_num_threads(1)
    tokenizer = AutoTokenizer.from_pretrained(name, padding_side="left")
    model = AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
    for shape in ("handle", "marker"):
        prompts, expected = [], []
        for seed in range(RUNS):
            chance, lines, stand_ins = random.Random(seed), [f"PORT={3000 + seed}"], []
            for line, rule in chance.sample(SETTINGS, 2):
                handle = f"hgk{chance.randrange(10**20):020}"
                stand_ins.append(handle if shape == "handle" else f"[REDACTED:{rule}]")
                lines.append(line.format(stand_ins[-1]))
            chat = [{"role": "user", "content": PROMPT.format("\n".join(lines))}]
            opening = tokenizer.apply_chat_template(
                chat, tokenize=False, add_generation_prompt=True
            )
            prompts.append(opening + "```\nPORT=8080\n")  # Unprompted, some print commands.
            expected.append(stand_ins)
        batch = tokenizer(prompts, return_tensors="pt", padding=True)
        output = model.generate(**batch, max_new_tokens=100, do_sample=False)
        replies = tokenizer.batch_decode(output[:, batch.input_ids.shape[1] :])
        copied = [re.findall(r"hgk\d+|\[REDACTED:[\w-]+\]", reply) for reply in replies]
        exact = [[it in got for it in each] for each, got in zip(expected, copied, strict=True)]
        print(f"{shape}: {sum(map(sum, exact))} of {2 * RUNS} exact")
        for found, reply in zip(exact, replies, strict=True):
            if not all(found):
                print("  missed:", repr(reply.partition("```")[0]), flush=True)


if __name__ == "__main__":
    main(sys.argv[1])
