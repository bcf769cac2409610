"""The tables of Jutglar Puig, Regularization-Based Machine Unlearning (2025)."""
