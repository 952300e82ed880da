from weber_mi.experiments.views.tuning_curves import TuningCurves, tuning_curves

__all__ = ["TuningCurves", "tuning_curves"]
