"""PyTorch's dtypes by their names in MLIR."""

import torch

DTYPES = {"f64": torch.float64, "f32": torch.float32, "f16": torch.float16, "bf16": torch.bfloat16}
DTYPES.update(i64=torch.int64, i32=torch.int32, i8=torch.int8, ui8=torch.uint8, i1=torch.bool)
