"""Feature extractors: (count, channels, height, width) in, (count, features) out."""

from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional

SMALLEST_SIDE = 16  # both networks halve an image four times


def _convolution(inputs: int, outputs: int, size: int = 3) -> list[nn.Module]:
    convolution = nn.Conv2d(inputs, outputs, size, padding=size // 2, bias=False)
    return [convolution, nn.BatchNorm2d(outputs)]


class _Network(nn.Module):
    def __init__(self, channels: int, *layers: nn.Module) -> None:
        super().__init__()
        self.channels = channels
        self.layers = nn.Sequential(*layers, nn.Flatten())

    def forward(self, images: Tensor) -> Tensor:
        if images.ndim != 4 or images.shape[1] != self.channels:
            raise ValueError(
                f"This network takes (count, {self.channels}, height, width); got "
                f"{tuple(images.shape)}. A Dataset gives that for uint8 images of shape (count, "
                f"height, width, {self.channels})."
            )
        if min(images.shape[2:]) < SMALLEST_SIDE:
            raise ValueError(
                f"Images must be at least {SMALLEST_SIDE} pixels a side; got "
                f"{images.shape[2]} x {images.shape[3]}."
            )
        # `contiguous` would leave one channel as it is, and every layer on the slower layout.
        return self.layers(
            torch.empty_like(images, memory_format=torch.channels_last).copy_(images)
        )


class _Pool(nn.Module):
    """2 x 2 max-pooling. A small map cannot spare the last row and column of an odd side."""

    def forward(self, maps: Tensor) -> Tensor:
        return functional.max_pool2d(maps, 2, ceil_mode=min(maps.shape[2:]) < 8)


class Conv4(_Network):
    """Four blocks of 3 x 3 convolution, batch norm, ReLU and 2 x 2 max-pooling.

    Pooling comes before the ReLU, which is the same function for a quarter of the work.

    Parameters
    ----------
    channels : int
        Of the images.
    width : int
        The channels of every block.

    Examples
    --------
    >>> import torch
    >>> from widemargin import fewshot
    >>> fewshot.Conv4(channels=1)(torch.rand(2, 1, 28, 28)).shape
    torch.Size([2, 256])
    """

    def __init__(self, channels: int = 3, width: int = 64) -> None:
        super().__init__(
            channels,
            *(
                nn.Sequential(*_convolution(inputs, width), _Pool(), nn.ReLU())
                for inputs in (channels, width, width, width)
            ),
        )


class DropBlock(nn.Module):
    """In training, zero squares of a feature map that cover about `rate` of it."""

    def __init__(self, rate: float, size: int) -> None:
        super().__init__()
        self.rate, self.size = rate, size

    def forward(self, maps: Tensor) -> Tensor:
        if not self.training or not self.rate:
            return maps
        height, width = maps.shape[2:]
        size = min(self.size, height, width)
        corners = torch.rand(
            *maps.shape[:2], height - size + 1, width - size + 1, device=maps.device
        )
        chance = self.rate * height * width / (size**2 * corners.shape[2] * corners.shape[3])
        seeds = functional.pad((corners < chance).float(), [size - 1] * 4)
        kept = 1 - functional.max_pool2d(seeds, size, stride=1)
        return maps * (kept / kept.mean().clamp(min=1e-6)).to(maps.dtype)


class _Residual(nn.Module):
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.shortcut = nn.Sequential(*_convolution(inputs, outputs, 1))
        self.body = nn.Sequential(
            *_convolution(inputs, outputs),
            nn.LeakyReLU(0.1),
            *_convolution(outputs, outputs),
            nn.LeakyReLU(0.1),
            *_convolution(outputs, outputs),
        )

    def forward(self, maps: Tensor) -> Tensor:
        pooled = functional.max_pool2d(self.body(maps) + self.shortcut(maps), 2)
        return functional.leaky_relu(pooled, 0.1)


class ResNet12(_Network):
    """Four residual blocks of three convolutions, then the mean over positions.

    Parameters
    ----------
    channels : int
        Of the images.
    widths : tuple of int
        The channels of each block.
    drop : float
        The share of values that training zeroes: singly in two blocks, then in squares.

    Examples
    --------
    >>> import torch
    >>> from widemargin import fewshot
    >>> fewshot.ResNet12(widths=(4, 8, 16, 32))(torch.rand(2, 3, 32, 32)).shape
    torch.Size([2, 32])
    """

    def __init__(
        self, channels: int = 3, widths: tuple[int, ...] = (64, 160, 320, 640), drop: float = 0.1
    ) -> None:
        super().__init__(
            channels,
            *(
                nn.Sequential(_Residual(inputs, outputs), DropBlock(drop, 1 if depth < 2 else 2))
                for depth, (inputs, outputs) in enumerate(pairwise((channels, *widths)))
            ),
            nn.AdaptiveAvgPool2d(1),
        )


BACKBONES = {"conv4": Conv4, "resnet12": ResNet12}
