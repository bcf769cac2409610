"""Keeps models and what belongs to them: datasets, versions, recipes, baselines and states."""
