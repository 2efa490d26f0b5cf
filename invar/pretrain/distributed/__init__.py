"""Where gradients are shared and applied: one device, DDP or ZeRO."""
