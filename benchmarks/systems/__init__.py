"""The systems that Chen et al. (2023) name as earlier work, beside their published figures."""
