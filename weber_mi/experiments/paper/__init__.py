"""The paradigms, controls, hypotheses, tables and figures of Cacioli's paper, by its own rules."""

ALPHA = 0.017
"""The paper's significance level: 0.05, shared among its three domains."""
ORIGIN = "github.com/synthiumjp/weber"
"""Where the paper's raw results are published."""
