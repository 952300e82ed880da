"""The states of each domain's listed magnitudes, which the paper's paradigms all read."""

from collections.abc import Iterator

from weber_mi.runs.experiment import Experiment
from weber_mi.runs.folder import Run
from weber_mi.runs.keys import Key
from weber_mi.runs.measurement import Measurement, capture
from weber_mi.stimuli.probes import probes


def measure(run: Run) -> Iterator[Measurement]:
    for name, domain in run.settings.specs.items():
        yield Measurement(Key("activations", name), capture, {"probes": probes(domain)})


def probed_domains(run: Run) -> list[str]:
    """The domains whose states, or at least whose distances, the run has."""
    return [domain for domain in run.settings.specs if run.has_representations(domain)]


def facts(run: Run) -> dict[str, str]:
    model = run.manifest.model
    described = {}
    if model.kind != "decoder":
        described["Layers"] = "those of the encoder, which reads whole sentences"
    if model.bos:
        described["First token of each stimulus sentence"] = model.bos
    return described


EXPERIMENT = Experiment(
    name="listed_probes",
    by_default=False,
    measure=measure,
    adopts=("activations/*", "distances/*"),
    facts=facts,
)
