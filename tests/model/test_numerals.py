"""The next numeral's distribution, against enumeration and sampling on tiny models."""

import re
from collections import Counter
from itertools import product

import numpy as np
import pytest
import torch
from tokenizers import Tokenizer, decoders, models, pre_tokenizers
from transformers import PreTrainedTokenizerFast

import tiny
import weber_mi as wm

PIECES = {
    "digits": ["1", "0", ",", ".", " ", "a"],
    "merged": ["1", "0", ",", ".", " ", "a", " 1", "10", "00", "100", "1a"],
}
MERGES = [(" ", "1"), ("1", "0"), ("0", "0"), ("10", "0"), ("1", "a")]
PROMPT, DEPTH = "a a", 5


def value_of(text):
    """Read as a person would: groups of three after commas, and digits after one point."""
    head = re.match(r" ?(\d+(?:[,.]\d+|(?<!\d{4}) \d{3}(?!\d))*)", text)
    if not head or not re.fullmatch(
        r"(\d+|[1-9]\d{0,2}(,\d{3})+)(\.\d+)?",
        head[1].replace(" ", ",") if head[1][0] != "0" else head[1].replace(" ", ""),
    ):
        return None
    return float(re.sub("[, ]", "", head[1]))


@pytest.fixture(scope="module", params=PIECES)
def made(request):
    """A model that must write "a" after DEPTH - 1 tokens, so that its numerals can be listed."""
    pieces = [*PIECES[request.param], "<s>", "</s>"]
    merges = MERGES if request.param == "merged" else []
    backend = Tokenizer(models.BPE({piece: i for i, piece in enumerate(pieces)}, merges))
    backend.pre_tokenizer, backend.decoder = pre_tokenizers.Split("a", "isolated"), decoders.Fuse()
    tok = PreTrainedTokenizerFast(tokenizer_object=backend, bos_token="<s>", eos_token="</s>")
    network, ids = (
        tiny.network("gpt2", tok, tie_word_embeddings=False),
        [tok.bos_token_id, *tok.encode(PROMPT)],
    )
    with torch.no_grad():
        network.transformer.wpe.weight[len(ids) + DEPTH - 2 :, 0] = 1e4
        network.lm_head.weight[:, 0] = 0
        network.lm_head.weight[pieces.index("a"), 0] = 8
        network.transformer.ln_f.bias[0] = -3
        network.transformer.ln_f.weight[1:] = 0.5
    return network, tok, ids, pieces


def enumerated(network, ids, pieces):
    paths = torch.tensor(list(product(range(len(pieces)), repeat=DEPTH - 1)))
    with torch.no_grad():
        logits = network(torch.cat([torch.tensor(ids).expand(len(paths), -1), paths], 1)).logits
    logp = logits[:, len(ids) - 1 : -1].double().log_softmax(-1).gather(2, paths[..., None])
    totals = Counter()
    for path, p in zip(paths.tolist(), logp.sum((1, 2)).exp().tolist(), strict=True):
        totals[value_of("".join(pieces[i] for i in path))] += p
    del totals[None]
    return totals


def test_the_distribution_equals_an_enumeration_and_a_coarse_one_is_unbiased(made):
    network, tok, ids, pieces = made
    truth, lm = enumerated(network, ids, pieces), wm.wrap(network, tok)
    fine = lm.next_number(PROMPT, resolution=1e-5)
    ours = fine.distribution.set_index("value").probability
    assert max(abs(ours.get(value, 0) - p) for value, p in truth.items()) < 2e-5
    assert fine.table.mass.item() == pytest.approx(sum(truth.values()), abs=1e-5)
    assert any(value % 1 for value in ours.index) and ours.index.max() >= 1000
    values = np.array(sorted(truth))
    shares = np.cumsum([truth[value] for value in values]) / sum(truth.values())
    expected = values[np.searchsorted(shares, [0.25, 0.5, 0.75])]
    assert list(fine.table[["q25", "median", "q75"]].iloc[0]) == list(expected)
    coarse = [lm.next_number(PROMPT, resolution=0.1, seed=seed).distribution for seed in range(40)]
    below = [drawn.probability[drawn.value <= 10].sum() for drawn in coarse]
    right = sum(p for value, p in truth.items() if value <= 10)
    assert np.std(below) > 0 and abs(np.mean(below) - right) < 3 * np.std(below) / np.sqrt(40)


def test_sampling_from_the_model_agrees(made):
    network, tok, ids, pieces = made
    torch.manual_seed(0)
    drawn = torch.tensor(ids).expand(4000, -1)
    for _ in range(DEPTH):
        with torch.no_grad():
            drawn = torch.cat([drawn, network(drawn).logits[:, -1].softmax(-1).multinomial(1)], 1)
    values = [value_of("".join(pieces[i] for i in row)) for row in drawn[:, len(ids) :].tolist()]
    ours = wm.wrap(network, tok).next_number(PROMPT).distribution
    for bound in (0, 1, 10, np.inf):
        share = np.mean([value is not None and value <= bound for value in values])
        assert ours.probability[ours.value <= bound].sum() == pytest.approx(share, abs=0.025)


@pytest.mark.parametrize(
    ("written", "value"),
    [("1,200.", 1200), (" 2.5 a", 2.5), ("12, 5", 12), ("1,000,000.25, 1", 1000000.25),
     (" 1.2 million people", 1.2e6), ("3 Hundred thousand", 3e5), ("4\u202f731", 4731),
     ("4{,}731", 4731), ("1 200", 1200), ("5 kg", 5), ("5 millionaires", 5), ("40-year", 40),
     ("7 8", 7), ("5€", 5), ("1e3", 1000), ("1,20 a", None), ("1,2000", None), ("1200,300", None),
     ("3.1.4", None), ("-5", None), ("1.2M", None), ("5k.", None), ("40-50", None), ("3/4", None),
     ("40\u201350", None), ("5½", None), ("5万", None), ("2 and a half", None), ("3 x 10^8", None)],
)  # fmt: skip
def test_a_numeral_ends_where_a_reader_would_end_it(written, value):
    tok = tiny.tokenizer()
    lm, start = wm.wrap(tiny.network(tok=tok), tok), len(tok.encode("It is"))
    script = tok.encode(f"{written} and so on and so on", add_special_tokens=False)

    lengths = []

    def dictate(logits, hook):
        logits[..., script[lengths[-1] - start]] += 1e3
        return logits

    hooks = [
        ("embed.hook_out", lambda x, hook: lengths.append(x.shape[1])),
        ("unembed.hook_out", dictate),
    ]
    row = lm.next_number("It is", hooks=hooks).table.iloc[0]
    assert row.mass == pytest.approx(float(value is not None), abs=1e-6)
    assert row["median"] == value or (value is None and np.isnan(row["median"]))


def test_a_reply_is_begun_in_a_chat_and_a_task_is_asked_the_same_way():
    tok = tiny.tokenizer(chat=True)
    lm = wm.wrap(tiny.network(tok=tok), tok)
    design = wm.EstimationTask(questions="What is {x}?", replies="It is", values=[7])
    estimates = lm.estimate(wm.estimation_prompts("numerical", design), resolution=0.05).table
    written = lm.next_number("What is 7?", chat=True, reply="It is ", resolution=0.05)
    assert written.table.model_input.item().endswith("<reply>It is")
    assert estimates.weight.sum() == pytest.approx(1)
    assert list(estimates.dropna(subset="estimate").weight) == list(
        written.distribution.probability
    )


def test_an_encoder_decoder_writes_its_numeral_as_its_answer():
    tok = tiny.two_way_tokenizer("t5")
    lm = wm.wrap(tiny.network("t5", tok), tok)
    first_digits = np.exp(lm.score("How many?", list("0123456789"))).sum()
    assert lm.next_number("How many?", resolution=0.1).table.mass.item() == pytest.approx(
        first_digits, rel=1e-4
    )
