"""Write the frequency control that ships for plain numerals: GPT-2's log-probabilities of 0-1000.

python benchmarks/numeral_frequencies.py
"""

from pathlib import Path

import pandas as pd

import weber_mi as wm

numerals = pd.DataFrame({"text": [str(number) for number in range(1001)]})
table = wm.load("gpt2").frequency(numerals).drop(columns="frequency")
path = Path(wm.__file__).parent / "stimuli" / "numeral_frequencies.csv"
table.to_csv(path, index=False, float_format="%.2f")
