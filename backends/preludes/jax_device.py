"""JAX, with the 64-bit types that PyTorch has, and without TF32 or bfloat16 inside float32."""

import jax

jax.config.update("jax_enable_x64", True)
jax.config.update("jax_default_matmul_precision", "highest")
