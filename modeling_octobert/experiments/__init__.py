"""Experiments on models: few-shot learning, the predictors of their scores, learning curves."""
