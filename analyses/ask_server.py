"""Ask an OpenAI-compatible server for choices or for estimates. Copy this and edit it.

    python analyses/ask_server.py URL MODEL replies.jsonl --task cross_format --pairs 100
    python analyses/ask_server.py URL MODEL replies.jsonl --samples 30 \
        --estimate "A club had {x} members last year. Guess this year's. Give only a number."

It needs `pip install openai`, and takes any key from OPENAI_API_KEY. Each reply is written as it
comes. `weber-mi import --trials` or `--estimates` makes a report of the file.
"""

import argparse
import json
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import openai

import weber_mi as wm

parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
parser.add_argument("url", help="such as http://127.0.0.1:8080/v1")
parser.add_argument("model")
parser.add_argument("out", type=Path, help="a new file, for the replies")
parser.add_argument("--domain", default="numerical")
parser.add_argument("--task", help="a comparison that is a question; by default, the first")
parser.add_argument("--pairs", type=int, default=100)
parser.add_argument("--top", type=int, default=20, help="log-probabilities; 0 asks for none")
parser.add_argument("--estimate", action="append", help="a question with an {x}; may be repeated")
parser.add_argument("--samples", type=int, default=30, help="of each estimate")
args = parser.parse_args()
client = openai.OpenAI(base_url=args.url, api_key=os.environ.get("OPENAI_API_KEY", "none"))


def ask(prompt: str, **settings: Any) -> Any:
    """The server's reply to one question."""
    turns: Any = [{"role": "user", "content": prompt}]
    return client.chat.completions.create(model=args.model, messages=turns, **settings).choices[0]


def choices() -> Iterator[dict[str, Any]]:
    """A row for each prompt, with both options' log-probabilities or, failing that, the choice."""
    task = wm.comparisons(args.domain, args.task).sample(args.pairs)
    if task.continuation:
        parser.error("That task is a text to be continued. Name one that is a question.")
    settings = {"logprobs": True, "top_logprobs": args.top} if args.top else {}
    for row in task.table.to_dict("records"):
        reply = ask(row["prompt"], temperature=0, max_tokens=8, **settings)
        text = reply.message.content or ""
        tokens = reply.logprobs.content if reply.logprobs else None
        logp, choice = {}, None
        for side in "ab":
            option = row[f"option_{side}"][0].strip()
            top = [t for t in tokens[0].top_logprobs if t.token.strip() == option] if tokens else []
            if known := [token.logprob for token in top if token.logprob > -9999]:
                logp[f"logp_{side}"] = float(np.logaddexp.reduce(known))
            if re.match(rf"\W*{re.escape(option)}(?!\w|[.,]\d| [a-z])", text):
                choice = side.upper()
        answer = logp if len(logp) == 2 else {"choice": choice}
        kept = {name: row[name] for name in ("value_a", "value_b", "text_a", "text_b", "favours")}
        yield kept | answer | {"reply": text}


def estimates() -> Iterator[dict[str, Any]]:
    """A row for each sampled reply. The spread is the model's only if nothing trims its tails."""
    for question in args.estimate:
        for item in wm.Domain.load(args.domain).items:
            for _ in range(args.samples):
                prompt = question.replace("{x}", item.text)
                reply = ask(prompt, temperature=1, top_p=1, max_tokens=16)
                # A number that was cut off would pass for a smaller one.
                text = (reply.message.content or "") + "..." * (reply.finish_reason == "length")
                yield {"value": item.value, "wording": question, "estimate": text}


if args.out.exists():
    parser.error(f"{args.out} exists. Name a new file.")
if not all("{x}" in question for question in args.estimate or ()):
    parser.error("Put {x} in each question, where the magnitude goes.")
try:
    for record in estimates() if args.estimate else choices():
        with args.out.open("a", encoding="utf-8") as file:
            print(json.dumps(record), file=file)
    if args.estimate:
        print(wm.estimation(wm.read_estimates(args.out, decimal=".")).table.T)
    else:
        for trials in wm.read_trials(args.out).values():
            print(wm.behaviour(trials).table.T)
except (openai.APIError, wm.WeberError) as error:
    raise SystemExit(f"Error: {error} Any replies so far are in {args.out}.") from None
