"""Ask an OpenAI-compatible server for choices or for estimates. Copy this and edit it.

    python analyses/ask_server.py URL MODEL replies.jsonl --task cross_format --pairs 100
    python analyses/ask_server.py URL MODEL replies.jsonl --samples 30 \
        --estimate "A club had {x} members last year. Guess this year's. Give only a number."

It needs `pip install openai`. Each reply is written as it comes, and repeating the command asks
only what is missing. `weber-mi import --trials` or `--estimates` makes a report of the file.

OPENAI_API_KEY is sent to OpenAI alone. For another server, name a variable with --key-variable.
"""

import argparse
import hashlib
import json
import os
import re
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import numpy as np
import openai

import weber_mi as wm

AROUND = " \t\n*_`\"'()[].:"
"""What a model writes around its answer, as in **B**."""
MOST_SAMPLES, MOST_PER_REQUEST, RETRIES = 10_000, 100, 8


@dataclass
class Prompt:
    """One request, how many replies to it are wanted, and the stimulus that goes with each."""

    request: dict[str, Any]
    stimulus: dict[str, Any]
    wanted: int = 1
    options: tuple[str, str] | None = None

    @property
    def id(self) -> str:
        content = json.dumps([self.request, self.stimulus], sort_keys=True)
        return "r" + hashlib.sha256(content.encode()).hexdigest()[:16]


def arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("url", help="such as http://127.0.0.1:8080/v1")
    parser.add_argument("model")
    parser.add_argument("out", type=Path, help="the file of replies")
    parser.add_argument("--domain", default="numerical")
    parser.add_argument("--task", help="a comparison that is a question; by default, the first")
    parser.add_argument("--pairs", type=int, default=100)
    parser.add_argument("--top", type=int, default=20, help="log-probabilities; 0 asks for none")
    parser.add_argument("--estimate", action="append", help="a question with an {x}; repeatable")
    parser.add_argument("--samples", type=int, default=30, help="of each estimate")
    parser.add_argument("--system", help="a system prompt, for a task that has none")
    parser.add_argument(
        "--tokens", type=int, default=24, help="the most in a reply, with reasoning"
    )
    parser.add_argument("--key-variable", help="the environment variable with this server's key")
    args = parser.parse_args()
    if not all("{x}" in question for question in args.estimate or ()):
        parser.error("Put {x} in each question, where the magnitude goes.")
    if not 1 <= args.samples <= MOST_SAMPLES:
        parser.error(f"--samples must be between 1 and {MOST_SAMPLES:,}.")
    if args.key_variable and not os.environ.get(args.key_variable):
        parser.error(f"The variable {args.key_variable} is not set. Put the server's key in it.")
    return args


def connect(url: str, key_variable: str | None) -> openai.OpenAI:
    """Make a client, which waits and tries again when it meets a rate limit."""
    key = os.environ[key_variable] if key_variable else None
    address = urlsplit(url)
    if (address.scheme, address.hostname) != ("https", "api.openai.com"):
        # The client would send OpenAI's key, organisation and project to any server.
        for name in [name for name in os.environ if name.startswith("OPENAI_")]:
            del os.environ[name]
        key = key or "none"
    return openai.OpenAI(base_url=url, api_key=key, max_retries=RETRIES)


def messages(text: str, system: str | None, turns: Any = ()) -> list[dict[str, str]]:
    conversation = [{"role": "system", "content": system}] if system else []
    for question, answer in turns:
        conversation.append({"role": "user", "content": question})
        conversation.append({"role": "assistant", "content": answer})
    return [*conversation, {"role": "user", "content": text}]


def comparison_prompts(args: argparse.Namespace) -> list[Prompt]:
    task = wm.comparisons(args.domain, args.task).sample(args.pairs)
    if task.continuation or "reply" in task.table:
        raise wm.InputError("A server can't continue a text. Name a task that is only a question.")
    settings = {"model": args.model, "temperature": 0, "max_completion_tokens": args.tokens}
    if args.top:
        settings |= {"logprobs": True, "top_logprobs": args.top}
    prompts = []
    for row in task.table.to_dict("records"):
        talk = messages(row["prompt"], row.get("system") or args.system, row.get("turns", ()))
        kept = {name: row[name] for name in ("value_a", "value_b", "text_a", "text_b", "favours")}
        options = (row["option_a"][0].strip(), row["option_b"][0].strip())
        prompts.append(Prompt(settings | {"messages": talk}, kept, options=options))
    return prompts


def estimation_prompts(args: argparse.Namespace) -> list[Prompt]:
    """The spread of the replies is the model's own only if nothing trims its tails."""
    settings = {"model": args.model, "temperature": 1, "top_p": 1}
    settings |= {"max_completion_tokens": args.tokens}
    prompts = []
    for question in dict.fromkeys(args.estimate):
        for item in wm.Domain.load(args.domain).items:
            talk = messages(question.replace("{x}", item.text), args.system)
            stimulus = {"value": item.value, "text": item.text, "wording": question}
            prompts.append(Prompt(settings | {"messages": talk}, stimulus, args.samples))
    return prompts


def read_choice(reply: Any, options: tuple[str, str]) -> dict[str, Any]:
    """Give both options' log-probabilities at the answer's own token or else the choice alone."""
    text = reply.message.content or ""
    chosen = []
    for side, option in zip("AB", options, strict=True):
        # "A larger one" and "1.5" don't choose "A" or "1".
        answer = rf"{re.escape(option)}(?!\w|[.,]\d| (?!is\b)[a-z])"
        if re.match(rf"(?:(?i:\W*(?:the )?answer(?: is)?)\b)?[^\w-]*{answer}", text):
            chosen.append(side)
    if len(chosen) != 1:
        return {"choice": None, "reply": text}
    tokens = (reply.logprobs.content if reply.logprobs else None) or []
    first_word = next((token for token in tokens if token.token.strip(AROUND)), None)
    logp = {}
    if first_word and first_word.token.strip(AROUND) == options["AB".index(chosen[0])]:
        for side, option in zip("ab", options, strict=True):
            spellings = [
                top for top in first_word.top_logprobs if top.token.strip(AROUND) == option
            ]
            known = [top.logprob for top in spellings if top.logprob > -9999]
            if known:
                logp[f"logp_{side}"] = float(np.logaddexp.reduce(known))
    return (logp if len(logp) == 2 else {"choice": chosen[0]}) | {"reply": text}


def read_estimate(reply: Any) -> dict[str, Any]:
    # A number that was cut off would pass for a smaller one.
    cut_off = "..." if reply.finish_reason == "length" else ""
    return {"estimate": (reply.message.content or "") + cut_off}


def replies_so_far(out: Path, prompts: list[Prompt]) -> Counter[str]:
    """Count each prompt's replies in the file. A line that an interruption cut off is dropped."""
    if not out.exists():
        return Counter()
    content = out.read_bytes()
    whole, _, unfinished = content.rpartition(b"\n")
    try:
        done = Counter(json.loads(line)["request"] for line in whole.splitlines())
    except (ValueError, KeyError, TypeError):
        done = Counter(["foreign"])
    is_ours = b'{"request": "'.startswith(unfinished[:13])
    if not is_ours or not done.keys() <= {prompt.id for prompt in prompts}:
        raise wm.InputError(
            f"{out} holds something else than this command's replies. Name another."
        )
    os.truncate(out, len(content) - len(unfinished))
    return done


def ask_all(client: openai.OpenAI, prompts: list[Prompt], out: Path) -> None:
    done = replies_so_far(out, prompts)
    per_request = MOST_PER_REQUEST
    for prompt in prompts:
        had = min(done[prompt.id], prompt.wanted)
        done[prompt.id] -= had
        missing = prompt.wanted - had
        while missing > 0:
            count = min(missing, per_request)
            try:
                several = {"n": count} if count > 1 else {}
                response = client.chat.completions.create(**prompt.request, **several)
            except (openai.BadRequestError, openai.UnprocessableEntityError):
                if count == 1:
                    raise
                per_request = 1  # Some models and servers reject `n`.
                continue
            choices = getattr(response, "choices", None) or []
            replies = [reply for reply in choices if reply and reply.message][:missing]
            if not replies:
                raise wm.WeberError(f"The server's response has no reply: {str(response)[:200]}")
            with out.open("a", encoding="utf-8") as file:
                for reply in replies:
                    read = (
                        read_choice(reply, prompt.options)
                        if prompt.options
                        else read_estimate(reply)
                    )
                    print(json.dumps({"request": prompt.id} | prompt.stimulus | read), file=file)
            missing -= len(replies)


def main() -> None:
    args = arguments()
    try:
        prompts = estimation_prompts(args) if args.estimate else comparison_prompts(args)
        ask_all(connect(args.url, args.key_variable), prompts, args.out)
        if args.estimate:
            print(wm.estimation(wm.read_estimates(args.out, decimal=".")).table.T)
        else:
            for trials in wm.read_trials(args.out).values():
                print(wm.behaviour(trials).table.T)
    except (openai.OpenAIError, wm.WeberError, OSError, json.JSONDecodeError) as error:
        raise SystemExit(
            f"Error: {error}\nAny replies so far are in {args.out}. Repeat the command to go on."
        ) from None


main()
