"""The preludes of `torch.export`, and of the runtimes that take an exported model."""
