"""Translations of cl/embedding.cl and cl/forecast.cl. Times are int64 until they are reduced by a period."""

import math

import numpy as np

from neuronet.formats.onnx.builder import Value, concatenate, stack_last
from neuronet.formats.onnx.kernels.registry import Array, register_translation, unpack_array
from neuronet.formats.onnx.kernels.shape import gather_or_zero

HALF_TOKEN_SIZE = 56


def _compute_sine_and_cosine(phase: Value, period: Array | int) -> tuple[Value, Value]:
    """Return the sine and cosine of 2 pi phase / period for an integer `phase`."""
    angle = ((phase % period).astype(np.float64) * (math.tau / np.asarray(period))).astype(np.float32)
    return angle.apply_unary("Sin"), angle.apply_unary("Cos")


@register_translation("ConcatDiff")
def append_differences(x: Value, UNITS: int, WIDTH: int, STEP: int) -> Value:
    rows, index = x.reshape(UNITS, WIDTH), np.arange(UNITS)
    return concatenate([rows, rows - rows.take(np.where(index + STEP < UNITS, index + STEP, index))], 1)


@register_translation("TSPositonEncoder")
def add_time_code(x: Value, time: Value, periods: Array, UNITS: int, HARMONICS: int, PERIODS: int) -> Value:
    periods = periods[:PERIODS].astype(np.int64)
    multipliers = np.array([[pow(2, k, int(period)) for period in periods] for k in range(HARMONICS)])
    phase = time[:UNITS].reshape(UNITS, 1, 1) % periods * multipliers
    return x + stack_last(_compute_sine_and_cosine(phase, periods)).reshape(-1)


@register_translation("MainFreq")
def select_patch_lengths(spectrum: Value, lengths: Array, BINS: int) -> Value:
    strongest_bin = (spectrum * spectrum).reshape(-1, BINS, 2).sum().argmax()
    return spectrum.builder.to_value(lengths[:BINS]).take(strongest_bin)


@register_translation("FeedForwardAdaptConv")
def extract_patches(x: Value, patch: Value, VARIABLES: int, LENGTH: int, UNITS: int, WINDOW: int, STEP: int) -> Value:
    variable, unit, offset = np.ogrid[:VARIABLES, : UNITS - 1, :WINDOW]
    lengths, position = patch.reshape(VARIABLES, 1, 1), unit * STEP + offset
    last_position = (LENGTH + offset - lengths).maximum(0).minimum(LENGTH - 1).astype(np.int64)
    patches = x.take(last_position + variable * LENGTH) * (lengths < LENGTH + 1).astype(np.float32)
    if UNITS > 1:
        patches = concatenate([gather_or_zero(x, variable * LENGTH + position, position < LENGTH), patches], 1)
    return patches * (lengths > offset).astype(np.float32)


@register_translation("RoPE")
def rotate_pairs(x: Value, angles: Array, UNITS: int, WIDTH: int) -> Value:
    cosine, sine = unpack_array(angles, UNITS * WIDTH // 2, 2).T
    pairs = x.reshape(-1, len(cosine), 2)
    first, second = pairs[:, :, 0], pairs[:, :, 1]
    return stack_last([first * cosine - second * sine, first * sine + second * cosine])


@register_translation("WindowRange")
def compute_range(x: Value) -> Value:
    return concatenate([x.min(keepdims=True), x.max(keepdims=True)])


def _compute_date(day_number: Value) -> tuple[Value, Value, Value]:
    """Return the Gregorian year, month and day of a count of days since 1970, as `calendar_date` in the kernel."""
    quarter_days = 4 * (day_number + 135080) + 3
    in_century = quarter_days % 146097 / 4 * 4 + 3
    day_of_year = in_century % 1461 / 4
    from_march = (5 * day_of_year + 2) / 153
    year = 1600 + 100 * (quarter_days / 146097) + in_century / 1461 + from_march / 10
    return year, (from_march + 2) % 12 + 1, day_of_year - (153 * from_march + 2) / 5 + 1


@register_translation("CalendarTokens")
def create_calendar_tokens(
    x: Value, time: Value, scale: Array, shift: Array, task: Array, PAST: int, STEPS: int
) -> Value:
    tokens = x.reshape(PAST, 1) * scale[: 2 * HALF_TOKEN_SIZE] + shift[: 2 * HALF_TOKEN_SIZE]
    if STEPS > PAST:
        tokens = concatenate([tokens, np.tile(task[:HALF_TOKEN_SIZE], (STEPS - PAST, 2))])
    time = time[:STEPS].reshape(STEPS, 1)
    year, month, day = _compute_date(time / 86400)
    age = (year[PAST - 1] - year).astype(np.float32).maximum(0).minimum(10).astype(np.int64)
    weekday = (time / 86400 + 3) % 7 + 1
    fields = (time / 60 % 60, 60, 4), (time / 3600 % 24, 24, 6), (age, 10, 4), (month, 12, 4), (day, 31, 6)
    codes = [
        code
        for value, period, count in (*fields, (weekday, 7, 4))
        for code in _compute_sine_and_cosine((value + (2 * period - 1)) * 2 ** np.arange(count), 2 * period)
    ]
    return tokens + concatenate([np.zeros((STEPS, HALF_TOKEN_SIZE)), *codes], 1)
