"""The tables of Chen et al., Boundary Unlearning (2023)."""
