"""From texts to tokens, and to what the model makes of them: states, scores and numbers."""
