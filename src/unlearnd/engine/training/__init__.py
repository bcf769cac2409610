"""Trains and runs models: the loop, recipes, batches, inference, augmentation and the device."""
