"""The service's rules, in layers. It uses neither HTTP nor torch."""
