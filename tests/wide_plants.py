"""Faults that no single plain call shows, for --preload. Each is in an operator of its own."""

import torch
import torch.nn.functional as F

plans, buffers = {}, {}


def plant(owner, name):
    def install(faulty):
        real = getattr(owner, name)
        setattr(owner, name, lambda *args, **options: faulty(real, *args, **options))

    return install


@plant(torch.Tensor, "copy_")
def ignores_the_strides_of_its_source(real, x, src):
    is_misread = src.shape == x.shape and all(src.stride())
    return real(x, src.as_strided((src.numel(),), (1,)).view(x.shape) if is_misread else src)


@plant(torch.Tensor, "sub_")
def takes_an_alias_for_itself(real, x, other):
    is_alias = torch.is_tensor(other) and other.untyped_storage() is x.untyped_storage()
    return real(x, x if is_alias else other)


@plant(torch.Tensor, "contiguous")
def does_not_copy(real, x, **options):
    return x


@plant(F, "pad")
def leaves_a_mark(real, *args, **options):
    result = real(*args, **options)
    result.is_padded = True
    return result


@plant(F, "avg_pool2d")
def hands_the_mark_on(real, x, *args, **options):
    result = real(x, *args, **options)
    result.is_fused = hasattr(x, "is_padded")
    return result


@plant(torch.Tensor, "sum")
def is_fused_wrongly(real, x, *args, **options):
    return real(x, *args, **options) + int(getattr(x, "is_fused", False))


@plant(F, "max_pool2d")
def keeps_a_plan_without_its_padding(real, x, *args, padding=0, **options):
    padding = plans.setdefault(repr((x.shape, args, options)), padding)
    return real(x, *args, padding=padding, **options)


@plant(F, "adaptive_avg_pool1d")
def reuses_its_result(real, *args):
    result = real(*args)
    buffer = buffers.setdefault((result.shape, result.dtype), result)
    buffer[...] = result
    return buffer


@plant(F, "adaptive_avg_pool3d")
def loses_a_channel_between_threads(real, x, *args):
    result = real(x, *args)
    if torch.get_num_threads() > 1 and x.shape[-4] > 1:
        result[..., -1, :, :, :] = 0
    return result


@plant(F, "max_pool3d")
def is_off_in_inference(real, x, *args, **options):
    return real(x + 1 if torch.is_inference_mode_enabled() else x, *args, **options)


@plant(F, "avg_pool3d")
def is_off_when_quantized(real, x, *args, **options):
    options |= {"divisor_override": 1} if x.is_quantized else {}
    return real(x, *args, **options)
