"""The parts of `LanguageModel`: its body, its output layer, sampling and rounding."""
