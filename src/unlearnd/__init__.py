"""Machine unlearning as a service. Programs start from `unlearnd.client.Client`."""

__version__ = "0.1.0"
