"""A convolution with very large kernels, by the discrete Fourier transform of tiles.

The transforms are written as real matrix products. At these lengths that is as fast as an FFT; it also skips
the kernels' zero padding and the outputs that wrap around, needs no transposes, and works in any precision.
A spectrum is laid out as (frequency, ..., real or imaginary, channel), and its first axis keeps half the frequencies.
"""

import math
from collections.abc import Sequence

import torch
from torch import Tensor


def _turns(length: int, places: Tensor, is_first: bool) -> tuple[Tensor, Tensor]:
    """Cosines and sines, (frequency, place)."""
    frequencies = torch.arange(length // 2 + 1 if is_first else length, dtype=torch.float64)
    angles = 2 * math.pi / length * frequencies[:, None] * places
    return angles.cos(), angles.sin()


def forward_matrix(length: int, places: Tensor, is_first: bool) -> Tensor:
    """From samples at `places`, real on the first axis and (part, place) on later ones, to (frequency, part)."""
    cos, sin = _turns(length, places, is_first)
    real, imaginary = (cos, -sin) if is_first else (torch.cat([cos, sin], 1), torch.cat([-sin, cos], 1))
    return torch.stack([real, imaginary], 1).flatten(0, 1)


def inverse_matrix(length: int, count: int, is_first: bool) -> Tensor:
    """From (frequency, part) to the first `count` samples: the forward matrix transposed and scaled."""
    matrix = forward_matrix(length, torch.arange(count), is_first).T / length
    if is_first:
        matrix[:, 2 : length + length % 2] *= 2  # these frequencies stand for their mirror images too
    return matrix


def _along_next_axis(matrix: Tensor, values: Tensor, batch: int) -> Tensor:
    values = values.reshape(batch, matrix.shape[1], -1)
    return torch.bmm(matrix.expand(batch, -1, -1), values)


def _wide_product(matrix: Tensor, values: Tensor, out: Tensor) -> None:
    """`matrix` times a few very long rows. MKL is twice as fast on narrow blocks of their columns."""
    values, out = values.view(matrix.shape[1], -1), out.view(len(matrix), -1)
    if not (values.is_cpu and values.dtype == torch.float32):
        torch.mm(matrix, values, out=out)
        return
    width = next(width for width in range(512, 0, -1) if out.shape[1] % width == 0)
    blocks, targets = (rows.unflatten(1, (-1, width)).transpose(0, 1) for rows in (values, out))
    for some, target in zip(blocks.split(32), targets.split(32), strict=True):
        target.copy_(torch.bmm(matrix.expand(len(some), -1, -1), some))


class TiledCorrelation:
    """Correlates `features` (*tile, channel, tiles) with kernels whose taps lie `step` apart, without padding.

    The features are transformed once, and then meet any number of kernels.
    """

    def __init__(self, features: Tensor, taps: Sequence[int], step: int) -> None:
        *lengths, self.channels, self.tiles = features.shape
        self.outputs = [length - (count - 1) * step for length, count in zip(lengths, taps, strict=True)]

        def matrices(places: Sequence[Tensor]) -> list[Tensor]:
            pairs = enumerate(zip(lengths, places, strict=True))
            return [forward_matrix(length, at, axis == 0).to(features) for axis, (length, at) in pairs]

        # A correlation is a convolution with the taps at negative places.
        self.to_kernel_spectrum = matrices([-step * torch.arange(count) for count in taps])
        self.to_samples = [
            inverse_matrix(length, count, axis == 0).to(features)
            for axis, (length, count) in enumerate(zip(lengths, self.outputs, strict=True))
        ]
        first, *later = matrices([torch.arange(length) for length in lengths])
        self.spectra = []
        for plane in (first @ features.reshape(lengths[0], -1)).chunk(len(first) // 2):
            spectrum = self._later_axes(later, plane).view(-1, 2, self.channels, self.tiles).permute(0, 3, 1, 2)
            real, imaginary = spectrum.unbind(2)
            # Rows [re, -im] and [im, re] make the complex product one real matrix product.
            self.spectra.append(torch.cat([torch.cat([real, -imaginary], 2), torch.cat([imaginary, real], 2)], 1))

    def __call__(self, kernels: Tensor) -> Tensor:
        """For `kernels` (*taps, channel, unit), the sums as (*outputs, tiles, unit)."""
        first, *later = self.to_kernel_spectrum
        units = kernels.shape[-1]
        planes = (first @ kernels.reshape(first.shape[1], -1)).chunk(len(self.spectra))
        gathered = kernels.new_empty((len(planes), 2 * math.prod(self.outputs[1:]) * self.tiles * units))
        # One frequency of the first axis at a time, which keeps the work in the cache.
        for plane, spectrum, target in zip(planes, self.spectra, gathered, strict=True):
            values = torch.bmm(spectrum, self._later_axes(later, plane).view(-1, 2 * self.channels, units))
            for matrix in self.to_samples[:1:-1]:
                values = _along_next_axis(matrix, values, 2 * len(values) // matrix.shape[1])
            second = self.to_samples[1]
            _wide_product(second, values, target)
        sums = kernels.new_empty((*self.outputs, self.tiles, units))
        _wide_product(self.to_samples[0], gathered, sums)
        return sums

    @staticmethod
    def _later_axes(matrices: Sequence[Tensor], values: Tensor) -> Tensor:
        batch = 1
        for matrix in matrices:
            values = _along_next_axis(matrix, values, batch)
            batch *= len(matrix) // 2
        return values
