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
                choice = reply(request["messages"][0]["content"], request)
                self.send_response(200 if choice else 400)
                self.send_header("Content-Type", "application/json")
                self.end_headers()
                self.wfile.write(json.dumps({"choices": [choice]}).encode())

            def log_message(self, *_):
                pass

        with HTTPServer(("127.0.0.1", 0), Handler) as server:
            threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
            url, out = f"http://127.0.0.1:{server.server_port}/v1", tmp_path / "replies.jsonl"
            monkeypatch.setenv("no_proxy", "127.0.0.1")
            monkeypatch.setenv("OPENAI_API_KEY", "none")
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
def test_a_perfect_observer_is_right_on_every_trial(ask, loser, top, choices_only):
    task = wm.comparisons("numerical", "smaller").sample(6).table
    keys = dict(zip(task.prompt, task.key, strict=True))

    def reply(prompt, request):
        key = keys[prompt]
        logps = {key: -0.9, f" {key}": -0.9} | ({"AB".replace(key, ""): loser} if loser else {})
        tops = [{"token": token, "logprob": logp} for token, logp in logps.items()]
        scored = {"content": [{"top_logprobs": tops}]} if request.get("logprobs") else None
        return {"message": {"content": f"{key}."}, "logprobs": scored}

    out = ask(reply, "--task", "smaller", "--pairs", "6", "--top", str(top))
    (trials,) = wm.read_trials(out).values()
    table = trials.table
    assert (
        list(np.where(table.logp_a > table.logp_b, "A", "B")) == list(table.key) == list(task.key)
    )
    assert set(table.choices_only) == {choices_only}
    winner = table[["logp_a", "logp_b"]].max(axis=1)
    np.testing.assert_allclose(winner, 0 if choices_only else np.log(2) - 0.9)


def test_a_refusal_by_the_server_keeps_the_replies_so_far(ask, tmp_path):
    replies = iter([{"message": {"content": "B"}}, None])
    with pytest.raises(SystemExit, match=r"Error: .*400"):
        ask(lambda *_: next(replies))
    assert json.loads((tmp_path / "replies.jsonl").read_text())["choice"] == "B"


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
