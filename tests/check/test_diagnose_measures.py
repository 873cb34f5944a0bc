"""Each measure against a value worked by hand."""

from math import isnan, nan

import numpy as np
import pytest

from dqnpro.diagnose import measures

Q = np.array([[1.0, 4, 2], [3, 0, 2], [5, 5, 1], [0, 1, 2]])
EARLIER = np.array([[1.0, 1, 2], [3, 0, 2], [5, 2, 1], [0, 1, -1]])


def test_returns_stop_at_an_episodes_end():
    returns = measures.known_returns([1, 2, 4, 8, 2], [0, 0, 1, 0, 1], [0, 0, 0, 0, 1], gamma=0.5)
    assert returns.tolist() == [
        1 + 2 / 2 + 4 / 4,
        2 + 4 / 2,
        4,
        8 + 2 / 2,
        2,
    ]  # the last both terminates and is truncated


def test_steps_near_a_truncation_are_left_out():
    returns = measures.known_returns([1] * 8 + [5], [0] * 8 + [1], [0] * 7 + [1, 0], gamma=0.5)
    np.testing.assert_equal(returns, [2 - 1 / 128, 2 - 1 / 64, *6 * [nan], 5])  # 1/2⁷ is the first power under 1%


def test_without_discounting_no_truncation_is_far_enough():
    assert np.isnan(measures.known_returns([1] * 999, [0] * 999, [0] * 998 + [1], gamma=1)).all()


def test_q_bias():
    assert measures.q_bias(np.array([5.0, 1, 100]), np.array([2, 2, nan])) == (3 - 1) / 2
    assert isnan(measures.q_bias(np.array([5.0]), np.array([nan])))


def test_weight_change():
    assert measures.weight_change(np.array([4.0, -3, 7]), np.array([1.0, 1, 7])) == 5


def test_output_change():
    assert measures.output_change(Q, EARLIER) == pytest.approx((3 * 3**2 / 12) ** 0.5)


def test_churn():
    assert measures.churn(np.array([1, 0, 0, 2]), np.array([2, 0, 0, 1])) == 2 / 4


def test_action_gap():
    assert measures.action_gap(Q) == (2 + 1 + 0 + 1) / 4
    assert isnan(measures.action_gap(Q[:, :1]))
