"""On a GPU, against the CPU. These need no download, and skip without a GPU, in CI too."""

import numpy as np
import pytest
import torch

import weber_mi as wm

pytestmark = [
    pytest.mark.skipif(
        not (torch.cuda.is_available() or torch.backends.mps.is_available()),
        reason="there is no GPU",
    ),
    pytest.mark.filterwarnings("ignore:Clean and corrupt"),
]


@pytest.mark.parametrize(("dtype", "tolerance"), [("float32", 1e-3), (None, 0.1)])
@pytest.mark.parametrize("device", [None, "auto"])
def test_every_measurement_equals_the_cpus(tiny_folder, device, dtype, tolerance):
    models = wm.load(tiny_folder, device=device, dtype=dtype), wm.load(tiny_folder, device="cpu")
    assert models[0].executor.device.type != "cpu"
    assert models[0].executor.dtype == (torch.float32 if dtype else torch.float16)
    probes, task = wm.probes("numerical"), wm.comparisons("numerical", "contextual").sample(4)
    axis = wm.fit_direction(models[1].capture(probes), layer=1)
    for measure in (
        lambda lm: lm.capture(probes).distances().cosine,
        lambda lm: lm.choose(task).table.logp_a,
        lambda lm: lm.steer(task, axis).table.logit,
        lambda lm: lm.patch(task, ["head*", "pattern1.0"], at="all", screen=0).prompts.patched,
        lambda lm: lm.patch(task, "0.1", to="mlp2").prompts.patched,
        lambda lm: lm.inspect("It was 57").attention,
    ):
        np.testing.assert_allclose(*map(measure, models), atol=tolerance)


def test_a_run_has_its_twins_and_both_half_dtypes(command, tiny_folder, tmp_path):
    assert command("run", "--model", tiny_folder, "--quick", "--out", tmp_path)[0] == 0
    run = wm.open_run(tmp_path)
    assert run.manifest.model.dtype == "float16" and not run.manifest.failed
    assert run["activations/numerical"].states.dtype == np.float16
    assert len(run.names("distances/numerical/twins")) == 5
