"""Log band energies of frames. Eight frames, of any streams, go through the FFT at once, one in each lane."""

import numpy as np
from numpy.typing import ArrayLike, NDArray

from talkwire.frames import Floats, Ints
from talkwire_nodes.dsp.framing import Frames
from talkwire_nodes.jit.kernel import kernel
from talkwire_nodes.jit.lanes import WIDTH, aligned, fma, load, log, maximum, splat, spread, store, transpose

FLOOR_DB = -200.0
"""The level of a band that holds nothing."""
_FLOOR = 10 ** (FLOOR_DB / 10)
_DB_PER_NEPER = 10 / np.log(10)
_POINT = 2 * WIDTH  # floats in a complex point: the real lanes, then the imaginary ones


def fft_size(window: int) -> int:
    return 1 << (window - 1).bit_length()


def cosine_taper(window: int, pedestal: float = 0.5) -> NDArray[np.float64]:
    """The periodic Hann window, or with a `pedestal` of 0.54 Hamming's."""
    return pedestal - (1 - pedestal) * np.cos(2 * np.pi * np.arange(window) / window)


def check_band(low_hz: float, high_hz: float, rate: int) -> None:
    if not 0 <= low_hz < high_hz <= rate / 2:
        raise ValueError(f"expected 0 <= low_hz < high_hz <= {rate / 2:g}, found {low_hz:g} and {high_hz:g}")


def mel_filters(bands: int, window: int, low_hz: float, high_hz: float, rate: int) -> NDArray[np.float64]:
    """[bands, FFT bins]: triangles of unit area on Slaney's mel scale, which is linear up to 1 kHz."""
    check_band(low_hz, high_hz, rate)
    if not 1 <= bands <= window // 2:
        raise ValueError(f"bands must be from 1 to half of the window, {window // 2}, found {bands}")
    slope = 15 * np.log(6.4) / 27
    low, high = (khz if khz < 1 else 1 + np.log(khz) / slope for khz in (low_hz / 1000, high_hz / 1000))
    scale = np.linspace(low, high, bands + 2)
    edges_hz = 1000 * np.where(scale < 1, scale, np.exp(slope * (scale - 1)))[:, None]
    left, centre, right = edges_hz[:-2], edges_hz[1:-1], edges_hz[2:]
    bins_hz = np.arange(fft_size(window) // 2 + 1) * rate / fft_size(window)
    triangles = np.minimum((bins_hz - left) / (centre - left), (right - bins_hz) / (right - centre)).clip(0)
    if not triangles.any(axis=1).all():
        raise ValueError(f"{bands} mel bands are too narrow for a window of {window} samples: use fewer")
    return triangles * 2 / (right - left)


class Filterbank:
    """Turns frames into rows: the mark, then `projection @ dB(filters @ |FFT(taper * frame)|^2)`.

    `filters` is [bands, fft_size(window) // 2 + 1], and `projection` is [outputs, bands] or absent.
    A frame whose mark is 0 costs nothing, and its row is zero.
    """

    def __init__(self, taper: ArrayLike, filters: ArrayLike, projection: ArrayLike | None = None) -> None:
        taper, filters = np.asarray(taper), np.asarray(filters)
        size = fft_size(len(taper))
        half = size // 2
        projection = np.empty((0, len(filters))) if projection is None else np.asarray(projection)
        if len(taper) < 16:
            raise ValueError(f"the window must have 16 samples or more, found {len(taper)}")
        if filters.shape[1:] != (half + 1,) or projection.shape[1:] != filters.shape[:1]:
            raise ValueError(
                f"filters {filters.shape} and projection {projection.shape} do not fit the window"
            )
        self.outputs = len(projection) or len(filters)
        first, stop = (filters != 0).argmax(axis=1), half + 1 - (filters[:, ::-1] != 0).argmax(axis=1)
        turns = np.exp(-2j * np.pi * np.arange(size) / size).astype(np.complex64).view(np.float32)
        reversed_bits = np.arange(half).reshape((2,) * (half.bit_length() - 1)).T.ravel()
        # Packed, since every array passed to a kernel adds to the cost of the call; `band_rows` unpacks them.
        # Halving the taper pays for the factor of 2 that `_power` leaves in.
        self.reals = aligned(
            np.concatenate(
                [
                    np.pad(taper / 2, (0, size - len(taper))),
                    turns,
                    np.pad(projection, ((0, -len(projection) % 4), (0, 0))).ravel(),
                    *(row[a:b] for row, a, b in zip(filters, first, stop, strict=True)),
                ]
            )
        )
        self.indices = np.concatenate(
            [(size, len(filters), len(projection)), reversed_bits * _POINT, first, stop], dtype=np.int64
        )

    def __call__(self, frames: Frames) -> Floats:
        return band_rows(frames.signal, frames.starts, frames.marks, self.reals, self.indices)


@kernel()
def band_rows(signal: Floats, starts: Ints, marks: Floats, reals: Floats, indices: Ints) -> Floats:
    """What `Filterbank` computes. `signal` must be readable for a whole FFT from every start."""
    size, bands, projected = indices[0], indices[1], indices[2]
    half, outputs = size // 2, projected if projected else bands
    turns, projection = reals[size:], reals[3 * size :]
    weights = projection[(projected + 3) // 4 * 4 * bands :]
    places, first, stop = indices[3:], indices[3 + half :], indices[3 + half + bands :]
    rows = np.empty((len(starts), 1 + outputs), np.float32)
    points = np.empty((size + half + 1 + bands + projected + 3) * WIDTH, np.float32)
    power = points[size * WIDTH :]
    levels = power[(half + 1) * WIDTH :]
    results = levels[bands * WIDTH if projected else 0 :]
    group = np.empty(2 * WIDTH, np.int64)  # each lane's start, then its row
    filled = 0
    for frame in range(len(starts)):
        rows[frame, 0] = marks[frame]
        if marks[frame] == 0:
            for column in range(outputs):
                rows[frame, 1 + column] = 0
        else:
            for lane in range(filled, WIDTH):  # lanes that stay spare repeat this frame
                group[lane], group[WIDTH + lane] = starts[frame], frame
            filled += 1
        if filled == WIDTH or (filled and frame == len(starts) - 1):
            _gather(signal, group, reals, size, points)
            _transform(points, half, turns)
            _power(points, half, turns, places, power)
            _levels(power, bands, first, stop, weights, levels)
            _project(levels, bands, projection, projected, results)
            for lane in range(filled):
                row = rows[group[WIDTH + lane]]
                for column in range(outputs):
                    row[1 + column] = results[np.uint64(column * WIDTH + lane)]
            filled = 0
    return rows


_step = kernel(inline="always")


@_step
def _gather(signal: Floats, starts: Ints, taper: Floats, size: int, points: Floats) -> None:
    """Tapers eight frames into lanes. Even and odd samples become real and imaginary parts."""
    a, b, c, d, e, f, g, h = (
        starts[0],
        starts[1],
        starts[2],
        starts[3],
        starts[4],
        starts[5],
        starts[6],
        starts[7],
    )
    for n in range(0, size, WIDTH):
        gain = load(taper, n)
        columns = transpose(
            (
                load(signal, a + n) * gain,
                load(signal, b + n) * gain,
                load(signal, c + n) * gain,
                load(signal, d + n) * gain,
                load(signal, e + n) * gain,
                load(signal, f + n) * gain,
                load(signal, g + n) * gain,
                load(signal, h + n) * gain,
            )
        )
        for i in range(WIDTH):
            store(points, (n + i) * WIDTH, columns[i])


@_step
def _transform(points: Floats, count: int, turns: Floats) -> None:
    """Complex FFT in place: radix 4, decimated in frequency, with the result in bit-reversed order."""
    span = count
    while span >= 4:
        quarter, stride = span // 4 * _POINT, 4 * count // span
        for k in range(span // 4):
            c1, s1 = spread(turns, k * stride), spread(turns, k * stride + 1)
            c2, s2 = spread(turns, 2 * k * stride), spread(turns, 2 * k * stride + 1)
            c3, s3 = spread(turns, 3 * k * stride), spread(turns, 3 * k * stride + 1)
            a = k * _POINT
            while a < count * _POINT:
                b, c, d = a + quarter, a + 2 * quarter, a + 3 * quarter
                ar, ai, cr, ci = (
                    load(points, a),
                    load(points, a + WIDTH),
                    load(points, c),
                    load(points, c + WIDTH),
                )
                br, bi, dr, di = (
                    load(points, b),
                    load(points, b + WIDTH),
                    load(points, d),
                    load(points, d + WIDTH),
                )
                ar, ai, cr, ci = ar + cr, ai + ci, ar - cr, ai - ci
                br, bi, dr, di = br + dr, bi + di, br - dr, bi - di
                ar, ai, br, bi = ar + br, ai + bi, ar - br, ai - bi
                cr, ci, dr, di = cr + di, ci - dr, cr - di, ci + dr
                if k:
                    br, bi = br * c2 - bi * s2, fma(br, s2, bi * c2)
                    cr, ci = cr * c1 - ci * s1, fma(cr, s1, ci * c1)
                    dr, di = dr * c3 - di * s3, fma(dr, s3, di * c3)
                store(points, a, ar)
                store(points, a + WIDTH, ai)
                store(points, b, br)
                store(points, b + WIDTH, bi)
                store(points, c, cr)
                store(points, c + WIDTH, ci)
                store(points, d, dr)
                store(points, d + WIDTH, di)
                a += 4 * quarter
        span //= 4
    if span == 2:
        for pair in range(0, count * _POINT, 2 * _POINT):
            for a in (pair, pair + WIDTH):
                left, right = load(points, a), load(points, a + _POINT)
                store(points, a, left + right)
                store(points, a + _POINT, left - right)


@_step
def _power(points: Floats, half: int, turns: Floats, places: Ints, power: Floats) -> None:
    """|2 X[k]|^2 of the real signal: X[k] and X[half - k]* are E[k] +- w^k O[k], of even and odd samples."""
    for k in range(half // 2 + 1):
        a, b = places[k], places[np.uint64((half - k) & (half - 1))]
        ar, ai, br, bi = load(points, a), load(points, a + WIDTH), load(points, b), load(points, b + WIDTH)
        even_r, even_i, odd_r, odd_i = ar + br, ai - bi, ai + bi, br - ar
        cos, sin = spread(turns, 2 * k), spread(turns, 2 * k + 1)
        odd_r, odd_i = odd_r * cos - odd_i * sin, fma(odd_r, sin, odd_i * cos)
        ar, ai, br, bi = even_r + odd_r, even_i + odd_i, even_r - odd_r, even_i - odd_i
        store(power, k * WIDTH, fma(ar, ar, ai * ai))
        store(power, (half - k) * WIDTH, fma(br, br, bi * bi))


@_step
def _levels(power: Floats, bands: int, first: Ints, stop: Ints, weights: Floats, levels: Floats) -> None:
    """Each filter's output in dB, from the run of bins where it is not zero."""
    weight = 0
    for band in range(bands):
        energy = splat(0)
        for k in range(first[band], stop[band]):
            energy = fma(load(power, k * WIDTH), spread(weights, weight), energy)
            weight += 1
        store(levels, band * WIDTH, energy)
    for band in range(bands):
        energy = maximum(load(levels, band * WIDTH), splat(_FLOOR))
        store(levels, band * WIDTH, log(energy) * splat(_DB_PER_NEPER))


@_step
def _project(levels: Floats, bands: int, matrix: Floats, outputs: int, results: Floats) -> None:
    """`matrix @ levels`, four rows at a time."""
    for row in range(0, outputs, 4):
        a = b = c = d = splat(0)
        for band in range(bands):
            level, at = load(levels, band * WIDTH), row * bands + band
            a, b = fma(level, spread(matrix, at), a), fma(level, spread(matrix, at + bands), b)
            c, d = (
                fma(level, spread(matrix, at + 2 * bands), c),
                fma(level, spread(matrix, at + 3 * bands), d),
            )
        store(results, row * WIDTH, a)
        store(results, (row + 1) * WIDTH, b)
        store(results, (row + 2) * WIDTH, c)
        store(results, (row + 3) * WIDTH, d)
