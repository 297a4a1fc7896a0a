"""The preludes of torch-mlir and IREE, and the pieces that they share."""
