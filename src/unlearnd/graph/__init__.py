"""Turns an `nn.Module` into a `Graph`, and runs one. Client and worker share it.

The worker interprets the steps. `torch.fx.GraphModule` would generate source code and `exec` it.
"""
