"""What a search finds in one piece of audio."""

import numpy as np
import numpy.typing as npt

Tokens = npt.NDArray[np.float32]
"""One line per token: its id, its first encoder frame, its length in frames and its probability."""

TOKEN_FIELDS = 4
NO_TOKENS: Tokens = np.zeros((0, TOKEN_FIELDS), np.float32)
