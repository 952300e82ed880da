from weber_mi.experiments.scale.design import CODES, plant, straight

__all__ = ["CODES", "plant", "straight"]
