"""Telling when a decoder is going round in a loop."""

import numpy as np
import numpy.typing as npt

LOOP_TOKENS, _LOOP_TURNS = 32, 4
"""A loop has at least so many of both. People repeat themselves too, but seldom for so long."""
_LONGEST_TURN = 64


def before_loop(tokens: npt.NDArray[np.int64]) -> int | None:
    """How many tokens reach the end of the first loop's first turn. Later tokens do not change the answer."""
    if len(tokens) < LOOP_TOKENS:
        return None
    periods, places = np.arange(1, min(len(tokens) // _LOOP_TURNS, _LONGEST_TURN) + 1)[:, None], np.arange(len(tokens))
    repeats = (places >= periods) & (tokens == tokens[places - periods])
    last_new = np.maximum.accumulate(np.where(repeats, -1, places), 1)
    is_loop = places - last_new + periods >= np.maximum(_LOOP_TURNS * periods, LOOP_TOKENS)
    place, period = np.unravel_index(is_loop.T.argmax(), is_loop.T.shape)
    return int(last_new[period, place]) + 1 if is_loop[period, place] else None
