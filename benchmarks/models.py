"""Asking a language model about many items, beside the `openai` SDK with its defaults.

    pip install openai
    python benchmarks/models.py [ITEMS]

Each side is a whole process that has 64 requests open at once to a mock of OpenAI's API. Without a limit, it measures
the CPU time of a request: that of all items, less that of one. Under a limit on tokens, it measures the share of the
limit that is used, the requests that are refused and the items that are lost.
The exit code is 1 if fanfold misses one of the targets below.
"""

import json
import os
import resource
import subprocess
import sys
import tempfile
from pathlib import Path
from urllib.request import urlopen

ROOT = Path(__file__).parents[1]
sys.path[0] = str(ROOT / "tests")

from support.models import KEY  # noqa: E402

MOST_CPU, LEAST_USED, MOST_REFUSED = 0.2, 0.9, 0.02
TOKENS_A_MINUTE, LATENCY, MAX_TOKENS = 2_400_000, 0.1, 200
SDK = f"""
import asyncio, json, sys, openai

async def main():
    client, lines = openai.AsyncOpenAI(), iter(open(sys.argv[1]))
    async def work():
        for line in lines:
            messages = [dict(role="user", content=json.loads(line)["text"])]
            try:
                reply = await client.chat.completions.create(model="small", messages=messages, max_tokens={MAX_TOKENS})
            except openai.OpenAIError:
                continue
            print(reply.choices[0].message.content)
    await asyncio.gather(*(work() for _ in range(64)))

asyncio.run(main())
"""
FLOW = f"""
pipeline:
  processors:
    - openai_chat_completion:
        api_key: ${{OPENAI_API_KEY}}
        model: small
        prompt: ${{! this.text }}
        max_tokens: {MAX_TOKENS}
"""
SIDES = {"openai": ["-c", SDK, "in.jsonl"], "fanfold": ["-m", "fanfold", "run", "flow.yaml", "-i", "in.jsonl"]}


def measure(side: str, items: int, limit: int = 10**12, latency: float = 0) -> dict[str, float]:
    """Gives the mock's totals, the client's seconds of CPU, and the items that got no answer."""

    def cpu() -> float:
        return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])

    texts = [f"item {number}: {'some words ' * 20}" for number in range(items)]
    Path("in.jsonl").write_text("".join(json.dumps({"text": text}) + "\n" for text in texts))
    serve = [sys.executable, ROOT / "tests/support/models.py", str(limit), str(latency)]
    with subprocess.Popen(serve, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as mock:
        address, before = mock.stdout.readline().strip(), cpu()
        variables = os.environ | {"OPENAI_BASE_URL": address, "OPENAI_API_KEY": KEY, "FANFOLD_HOME": "home"}
        done = subprocess.run([sys.executable, *SIDES[side]], env=variables, capture_output=True, text=True)
        assert done.returncode in (0, 3), done.stderr
        lost = len({text.upper() for text in texts}.difference(done.stdout.splitlines()))
        with urlopen(address.replace("/v1", "/totals")) as totals:
            return json.load(totals) | {"cpu": cpu() - before, "lost": lost}


def main(items: int) -> bool:
    Path("flow.yaml").write_text(FLOW)
    print(f"{items:,} items\n{'':8} {'CPU ms a request':>17} {'limit used':>11} {'refused':>8} {'items lost':>11}")
    costs = {}
    for side in SIDES:
        measure(side, 1)  # It may have modules to compile.
        costs[side] = (measure(side, items)["cpu"] - measure(side, 1)["cpu"]) / (items - 1)
        limited = measure(side, items, TOKENS_A_MINUTE, LATENCY)
        used, refused, lost = limited["share_used"], limited["refused"] / limited["requests"], limited["lost"]
        print(f"{side:8} {1000 * costs[side]:17.2f} {used:11.1%} {refused:8.1%} {lost:11,}")
    ratio = costs["fanfold"] / costs["openai"]
    print(f"{'ratio':8} {ratio:17.2f}")
    return ratio <= MOST_CPU and used >= LEAST_USED and refused < MOST_REFUSED and not lost


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        sys.exit(not main(int(sys.argv[1]) if len(sys.argv) > 1 else 3000))
