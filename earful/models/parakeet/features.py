"""Parakeet's filter bank."""

import torch
import torch.nn.functional as F

from earful.kernels.packing import Geometry
from earful.kernels.spectrum import FilterBank
from earful.models.mel import slaney_filters
from earful.models.parakeet.config import Config


def filter_bank(config: Config, device: torch.device) -> FilterBank:
    margin = config.transform_size - config.window
    window = F.pad(torch.hann_window(config.window, periodic=False), (margin // 2, margin - margin // 2))
    filters, geometry = slaney_filters(config.mels, config.transform_size), Geometry(config.hop, config.stride)
    return FilterBank.of("nemo", geometry, config.preemphasis, 2.0**-24, window.to(device), filters.to(device))
