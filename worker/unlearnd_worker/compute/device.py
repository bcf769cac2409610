"""Tries the worker's GPU."""

from unlearnd.engine.training.probe import NoDevice, probe
from unlearnd_worker.compute.workspace import Workspace, compute
from unlearnd_worker.payloads.device import ProbeDevice


@compute.register
def probe_device(payload: ProbeDevice, workspace: Workspace) -> bool:
    """Tells whether the device is there, and raises if it is there and does not work."""
    try:
        probe(workspace.device)
    except NoDevice:
        if payload.required:
            raise
        return False
    return True
