"""The statistics of the paper's four paradigms, as it defines them."""
