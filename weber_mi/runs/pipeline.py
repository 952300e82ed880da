"""Take the measurements that a run folder lacks."""

import shutil
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, nullcontext, suppress
from functools import partial
from pathlib import Path
from typing import Any

from weber_mi.core import notes
from weber_mi.core.errors import InputError, NotApplicable, WeberError, unknown
from weber_mi.core.garbage import seldom_collecting
from weber_mi.core.journal import keeping
from weber_mi.core.parallel import stopping_workers_on_error
from weber_mi.core.progress import Step
from weber_mi.hooks.errors import NotFinite, UnsupportedDtype, too_noisy
from weber_mi.hooks.loading.sources import Source, resolve
from weber_mi.runs import cache
from weber_mi.runs.agenda import Agenda, Planned, start_workers
from weber_mi.runs.experiment import Experiment, complete, is_built_in, needs_first
from weber_mi.runs.folder import (
    KEPT_IN_CACHE,
    MANIFEST,
    Manifest,
    Run,
    earlier_run,
    locked,
    open_run,
    versions,
)
from weber_mi.runs.hashing import METHOD_VERSION, digest
from weber_mi.runs.journal import discard, journal
from weber_mi.runs.keys import parse_key
from weber_mi.runs.measurement import Measurement
from weber_mi.runs.settings import Settings
from weber_mi.runs.subject import Subject, slower

_MOST_NAMED = 8
_SAVING_THREADS = 4
"""Several, so that a small table need not wait behind a domain's activations."""


def measure(
    settings: Settings,
    experiments: Sequence[Experiment],
    out: Path | None = None,
    step: Step = nullcontext,
) -> Run:
    """Measure what the chosen stages need, and list whatever else the cache already has.

    The model is loaded only if something is missing, and nothing is written before it loads. The
    manifest is replaced only by the analysis, so an interrupted run leaves the folder's earlier
    results whole, and its own work in the cache. A model that overflows the default FP16 is
    measured in BF16.
    """
    experiments = complete(experiments)
    settings = with_stages(settings, experiments)
    settings.check()
    source = resolve(settings.model, settings.revision)
    label = source.label + ("-untrained" if settings.untrained else "")
    out = out or Path("runs") / (label + ("-quick" if settings.quick else ""))
    with locked(out), ExitStack() as stack:
        earlier = earlier_run(out, source.id, source.revision, settings.untrained)
        subject = Subject(source, settings, step, earlier.manifest.notes if earlier else ())
        stack.enter_context(seldom_collecting())
        stack.enter_context(stopping_workers_on_error())
        start_workers(subject.device, experiments)
        try:
            return _measure_in(out, label, subject, experiments, earlier)
        except (NotFinite, UnsupportedDtype):
            if not subject.fall_back():
                raise
        # All starts again, so that no table mixes dtypes. The error, which held the model, is gone.
        return _measure_in(out, label, subject, experiments, earlier)


def _measure_in(
    out: Path, label: str, subject: Subject, experiments: Sequence[Experiment], earlier: Run | None
) -> Run:
    settings = subject.settings
    record = subject.record(label, earlier.manifest.model if earlier else None)
    run = Run(out, Manifest(settings=settings, model=record, versions=versions()))
    run.manifest.notes += subject.notes
    subject.add_checks(record)
    if earlier:
        run.manifest.outputs = earlier.manifest.outputs
    else:
        run.save_manifest()
    wanted = needs_first(chosen for chosen in experiments if _is_chosen(chosen, settings.stages))
    with ThreadPoolExecutor(_SAVING_THREADS) as saver:
        agenda = Agenda(run, experiments, saver)
        for experiment, planned in agenda:
            name = str(planned.measurement.key)
            file = _cache_file(run, subject, planned)
            whole = cache.is_whole(file)
            if whole:
                # A run may have been killed between saving this and deleting its journal.
                discard(out, file.stem)
            if not whole and experiment in wanted and planned.measurement.twin is not None:
                whole = _borrow_twin(run, subject, planned, file)
            if not whole and experiment in wanted:
                _take(run, subject, planned.measurement, file, partial(agenda.save, experiment))
                subject.add_checks(record)
                whole = name not in run.manifest.failed
            if whole:
                run.manifest.measurements[name] = file.name
                run.manifest.owners[name] = experiment.name
    run.manifest.notes += [*too_noisy(record.tolerance or 0, record.dtype), *slower(record)]
    if earlier and not subject.was_loaded:
        # Nothing was measured now, so the record of how it was measured still holds.
        record.device = earlier.manifest.model.device
        run.manifest.versions = earlier.manifest.versions
    if earlier and earlier.manifest.outputs:
        _tell_of_dropped(earlier, run)
    return run


def _tell_of_dropped(earlier: Run, run: Run) -> None:
    """Name the domains that the folder no longer lists, and the other domains' measurements."""
    dropped = [name for name in earlier.domains if name not in run.domains]
    keys = [parse_key(name) for name in earlier.manifest.measurements if name not in run]
    dropped += dict.fromkeys(
        " ".join((key.kind, key.domain, *key.details[:1]))
        for key in keys
        if key.domain not in dropped
    )
    if dropped:
        more = f" and {len(dropped) - _MOST_NAMED} more" if len(dropped) > _MOST_NAMED else ""
        named = ", ".join(dropped[:_MOST_NAMED]) + more
        notes.tell(f"{run.path} held results on {named}, which its new tables lack.", KEPT_IN_CACHE)


def with_stages(settings: Settings, experiments: Sequence[Experiment]) -> Settings:
    """The settings with their stages checked or, if they name none, with the default ones."""
    known = dict.fromkeys(experiment.stage for experiment in experiments if experiment.stage)
    for stage in settings.stages:
        if stage not in known:
            raise unknown("stage", stage, known)
    usual = dict.fromkeys(
        experiment.stage for experiment in experiments if experiment.stage and experiment.by_default
    )
    return settings.model_copy(update={"stages": settings.stages or tuple(usual)})


def _is_chosen(experiment: Experiment, stages: Sequence[str]) -> bool:
    """One that only analyses is never chosen, or it would have all of its needs measured."""
    if experiment.stage is not None:
        return experiment.stage in stages
    return experiment.by_default and experiment.measure is not Experiment.measure


def _borrow_twin(run: Run, subject: Subject, planned: Planned, file: Path) -> bool:
    """Copy a twin's measurement from another checkpoint's run in the same parent folder."""
    for manifest in sorted(run.path.resolve().parent.glob(f"*/{MANIFEST}")):
        with suppress(InputError, OSError):
            other = open_run(manifest.parent)
            model = other.manifest.model
            if model.blueprint and model.blueprint == run.manifest.model.blueprint:
                source = Source(model.id, model.revision, local=False)
                theirs = _cache_file(other, subject, planned, source)
                if cache.is_whole(theirs):
                    with cache.checksummed(file) as temporary:
                        shutil.copyfile(theirs, temporary)
                    return True
    return False


def _cache_file(run: Run, subject: Subject, planned: Planned, source: Source | None = None) -> Path:
    """Where a run keeps a measurement of the subject or, on its settings, of another `source`."""
    measurement = planned.measurement
    name = str(measurement.key)
    weights = subject.identity(measurement)
    common = [
        repr(part) for part in (METHOD_VERSION, (source or subject.source).name, *weights, name)
    ]
    if measurement.version:
        common.append(f"version {measurement.version}")
    return run.path / "cache" / cache.file_name(name, digest([*common, *planned.description]))


def _take(
    run: Run,
    subject: Subject,
    measurement: Measurement,
    file: Path,
    later: Callable[[Callable[[], None]], None],
) -> None:
    """Measure and save, or note why that can't be done. A mistake in the code ends the run."""
    name = str(measurement.key)
    with ExitStack() as stack:
        finished_batches = stack.enter_context(journal(run.path, file.stem))
        try:
            lm = subject.model(measurement)
            with subject.step(name.replace("/", " ")), keeping(finished_batches):
                result = measurement.function(lm, **measurement.arguments)
        except WeberError as error:
            usual_weights = measurement.dtype is None and measurement.twin is None
            if usual_weights and isinstance(error, UnsupportedDtype):
                raise
            if isinstance(error, NotApplicable):
                run.manifest.failed[name] = str(error)
                return
            if usual_weights:
                raise
            who = "The model" if measurement.twin is None else "A randomly initialised baseline"
            dtype = measurement.dtype or run.manifest.model.dtype
            run.manifest.failed[name] = f"{who} can't run in {dtype}: {error}"
        else:
            write = partial(_write, cache.as_kind(name, result), file, stack.pop_all())
            # A user's function may keep its result, and change it in the next measurement.
            if is_built_in(measurement.function):
                later(write)
            else:
                write()


def _write(result: Any, file: Path, finished_batches: ExitStack) -> None:
    """Save a measurement, and only then let its journal be deleted."""
    with finished_batches:
        cache.save(result, file)
