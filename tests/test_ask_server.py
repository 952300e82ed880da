"""analyses/ask_server.py, against a stand-in for a server on the loopback address."""

import json
import re
import runpy
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from itertools import cycle

import numpy as np
import pytest

import weber_mi as wm
from conftest import ROOT

pytestmark = pytest.mark.filterwarnings("ignore::weber_mi.core.notes.WeberWarning")


@pytest.fixture
def ask(tmp_path, monkeypatch):
    """Run the script on a server that replies as a function of the prompt and the request does."""

    def run(reply, *arguments):
        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
                request["headers"] = str(self.headers)
                choice = reply(request["messages"][-1]["content"], request)
                status = choice if isinstance(choice, int) else 200
                self.send_response(status)
                self.send_header("Retry-After-Ms", "1")
                self.send_header("Content-Type", "application/json")
                self.end_headers()
                self.wfile.write(
                    json.dumps(
                        {"choices": choice if isinstance(choice, list) else [choice]}
                    ).encode()
                )

            def log_message(self, *_):
                pass

        with HTTPServer(("127.0.0.1", 0), Handler) as server:
            threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
            url, out = f"http://127.0.0.1:{server.server_port}/v1", tmp_path / "replies.jsonl"
            monkeypatch.setenv("no_proxy", "127.0.0.1")
            monkeypatch.setenv("OPENAI_API_KEY", "made-up-key")
            monkeypatch.setenv("OPENAI_ORG_ID", "made-up-organisation")
            monkeypatch.setattr(sys, "argv", ["", url, "stand-in", str(out), *arguments])
            try:
                runpy.run_path(ROOT / "analyses/ask_server.py")
            finally:
                server.shutdown()
        return out

    return run


@pytest.mark.parametrize(
    ("loser", "top", "choices_only"),
    [(-2, 5, False), (-9999, 5, True), (None, 5, True), (-2, 0, True)],
)
@pytest.mark.parametrize("bold", ["", "**"])
def test_a_perfect_observer_is_right_on_every_trial(ask, bold, loser, top, choices_only):
    task = wm.comparisons("numerical", "smaller").sample(6).table
    keys = dict(zip(task.prompt, task.key, strict=True))

    def reply(prompt, request):
        key = keys[prompt]
        logps = {key: -0.9, f" {key}": -0.9} | ({"AB".replace(key, ""): loser} if loser else {})
        tops = [{"token": token, "logprob": logp} for token, logp in logps.items()]
        misleading = [{"token": letter, "logprob": -9 - (letter == key)} for letter in "AB"]
        tokens = [{"token": bold, "top_logprobs": misleading}] * bool(bold)
        tokens.append({"token": key, "top_logprobs": tops})
        scored = {"content": tokens} if request.get("logprobs") else None
        return {"message": {"content": f"{bold}{key}{bold}."}, "logprobs": scored}

    out = ask(reply, "--task", "smaller", "--pairs", "6", "--top", str(top))
    (trials,) = wm.read_trials(out).values()
    table = trials.table
    assert (
        list(np.where(table.logp_a > table.logp_b, "A", "B")) == list(table.key) == list(task.key)
    )
    assert set(table.choices_only) == {choices_only}
    winner = table[["logp_a", "logp_b"]].max(axis=1)
    np.testing.assert_allclose(winner, 0 if choices_only else np.log(2) - 0.9)


SAYS_B = {"message": {"content": "B"}}


@pytest.mark.parametrize(("fault", "said"), [(400, "400"), ([], "has no reply")])
def test_a_failure_keeps_the_replies_and_the_command_goes_on(ask, tmp_path, fault, said):
    replies, out = iter([429, SAYS_B, fault]), tmp_path / "replies.jsonl"
    with pytest.raises(SystemExit, match=f"Error: .*{said}"):
        ask(lambda *_: next(replies), "--pairs", "3")
    assert json.loads(out.read_text())["choice"] == "B"
    out.write_text(out.read_text() + '{"request": "r12')
    asked = []
    ask(lambda prompt, _: asked.append(prompt) or SAYS_B, "--pairs", "3")
    assert len(asked) == 5 and len(out.read_text().splitlines()) == 6
    with pytest.raises(SystemExit, match="holds something else"):
        ask(lambda *_: SAYS_B, "--pairs", "3", "--system", "Be brief.")


def test_the_server_gets_the_conversation_and_only_its_own_key(ask, tmp_path, monkeypatch):
    (file := tmp_path / "mine.toml").write_text(
        'extends = "numerical"\n[tasks.mine]\nquestions = ["Which is larger, A) {a} or B) {b}?"]\n'
        'system = "Be careful."\nturns = [["A) 3 or B) 8?", "B"]]\n'
    )
    requests = []
    arguments = ["--domain", str(file), "--pairs", "2"]
    ask(lambda _, request: requests.append(request) or SAYS_B, *arguments).unlink()
    roles = [message["role"] for message in requests[0]["messages"]]
    assert roles == ["system", "user", "assistant", "user"]
    assert "made-up" not in str(requests) and "max_tokens" not in requests[0]
    monkeypatch.setenv("MY_KEY", "own-key")
    ask(
        lambda _, request: requests.append(request) or SAYS_B,
        *arguments,
        "--key-variable",
        "MY_KEY",
    )
    assert "own-key" in requests[-1]["headers"]


@pytest.mark.parametrize("takes_n", [True, False])
def test_samples_are_asked_together_where_the_server_allows(ask, takes_n):
    counts = []

    def reply(prompt, request):
        counts.append(request.get("n", 1))
        return (
            [{"message": {"content": "7"}}] * counts[-1] if takes_n or "n" not in request else 400
        )

    out = ask(reply, "--estimate", "Guess {x}.", "--samples", "2")
    assert len(out.read_text().splitlines()) == 52 and len(counts) == (26 if takes_n else 53)


def test_sampled_estimates_give_the_planted_exponent(ask):
    factors = cycle([0.8, 0.9, 1.1, 1.25, None])

    def reply(prompt, request):
        factor, value = next(factors), float(re.search(r"\d+", prompt)[0])
        assert request["temperature"] == 1
        if factor is None:
            return {"message": {"content": "12"}, "finish_reason": "length"}
        return {"message": {"content": f"{100 * factor * value**0.7:,.0f}."}}

    out = ask(reply, "--estimate", "Guess {x}.", "--samples", "5")
    row = wm.estimation(wm.read_estimates(out)).table.iloc[0]
    assert (row.stevens, row.spread) == pytest.approx((0.7, 0.7), abs=0.03)
    assert row.not_numbers == 26
