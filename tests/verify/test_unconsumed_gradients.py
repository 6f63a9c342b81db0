"""Gradients that no update consumes are held to the same rule as those that one does."""

import math

import pytest

from gradrepair.probe.records import Trace, UnconsumedGradient
from gradrepair.verify.gradients import Agreement, compare_unconsumed

FLOAT32, FLOAT64, BFLOAT16 = 2**-23, 2**-52, 2**-7


def trace(error, rounding=FLOAT32, name="w"):
    return Trace(backwards=1, unconsumed_gradients=(UnconsumedGradient(name, rounding, [1 + error, 0.0]),))


def compared(error, rounding=FLOAT32, noise=0.0):
    agreement = Agreement()
    compare_unconsumed(trace(0, rounding), trace(error, rounding), lambda: trace(noise, rounding), agreement)
    return agreement


@pytest.mark.parametrize(
    "rounding, error, passes",
    [
        (FLOAT32, 1e-6, True),
        (FLOAT32, 1e-5, False),
        (FLOAT64, 1e-6, False),
        (BFLOAT16, 5e-3, True),
        (BFLOAT16, 2e-2, False),
    ],
)
def test_rounding_is_that_of_the_gradients_dtype(rounding, error, passes):
    agreement = compared(error, rounding)

    assert (agreement.difference is None) == passes
    assert not (passes and agreement.used_noise)


def test_noise_excuses_a_difference_of_its_own_size():
    agreement = compared(1e-4, noise=2e-5)

    assert (agreement.difference, agreement.used_noise, agreement.blurred_from) == (None, True, math.inf)
    assert compared(1e-4, noise=1e-6).difference is not None


def test_too_much_noise_shows_nothing():
    assert compared(0.1, noise=0.1).blurred_from <= 1


@pytest.mark.parametrize("noisy", [None, Trace(), trace(0.5, name="other")])
def test_a_noisy_run_without_the_gradient_excuses_nothing(noisy):
    agreement = Agreement()

    compare_unconsumed(trace(0), trace(1e-4), lambda: noisy, agreement)

    assert agreement.difference is not None
