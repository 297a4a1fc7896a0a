"""torch_xla. Every backward pass fails unless the device exists before autograd first runs."""

import torch_xla
import torch_xla.core.xla_model as xm

device = torch_xla.device() if hasattr(torch_xla, "device") else xm.xla_device()
sync = getattr(torch_xla, "sync", xm.mark_step)
