"""Which code, layers and heads the answers use, and what the model knows but does not say."""
