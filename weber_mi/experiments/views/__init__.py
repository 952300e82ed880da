"""Views of activations: figures for a paper, the interactive explorer, and single neurons."""
