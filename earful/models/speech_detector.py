"""Silero VAD, for many clips at once. The weights come from its makers' package."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from importlib.metadata import distribution

import numpy as np
import numpy.typing as npt
import torch
import torch.nn.functional as F
from safetensors.torch import load_file

from earful.audio.samples import Samples, copy_as_float
from earful.models.listening import SPEECH_FRAME

_CONTEXT = 64
_TRANSFORM, _HOP = 256, 128
_STRIDES = (1, 2, 2, 1)


@dataclass
class Memory:
    """What the detector carries from one chunk of a stream to the next."""

    context: npt.NDArray[np.float32] = field(default_factory=lambda: np.zeros(_CONTEXT, np.float32))
    state: npt.NDArray[np.float32] = field(default_factory=lambda: np.zeros((2, 128), np.float32))


class SpeechDetector:
    def __init__(self, device: torch.device) -> None:
        # Not imported: that package sets torch to one thread for the whole process.
        file = distribution("silero-vad").locate_file("silero_vad/data/silero_vad_16k.safetensors")
        weights = {name: tensor.to(device) for name, tensor in load_file(str(file)).items()}
        self._device = device
        # A product and not an FFT: cuFFT would plan for each size, and evict the plans that graphs rely on.
        self._fourier = weights["stft_conv.weight"][:, 0].T
        self._layers, steps = [], (SPEECH_FRAME + 2 * _CONTEXT - _TRANSFORM) // _HOP + 1
        for number, stride in enumerate(_STRIDES, 1):
            # A frame has at most four steps, so each convolution is one small matrix, whatever the batch.
            weight, bias = weights[f"conv{number}.weight"], weights[f"conv{number}.bias"]
            basis = torch.eye(steps * weight.shape[1], device=device).view(-1, steps, weight.shape[1])
            matrix = F.conv1d(basis.mT, weight, None, stride, 1).mT
            steps = matrix.shape[1]
            self._layers.append((bias.repeat(steps), matrix.flatten(1)))
        self._lstm = torch.nn.LSTM(128, 128, batch_first=True, device="meta").to_empty(device=device)
        self._lstm.load_state_dict({name: weights[f"lstm_cell.{name[:-3]}"] for name in self._lstm.state_dict()})
        self._head = weights["final_conv.weight"].flatten(), weights["final_conv.bias"]

    def __call__(self, clips: Sequence[Samples]) -> list[npt.NDArray[np.float32]]:
        """For each clip, the probability of speech in each of its frames."""
        counts = [-(-len(clip) // SPEECH_FRAME) for clip in clips]
        # One empty frame before each clip is the context of its first.
        firsts = np.cumsum([0, *counts]) + np.arange(len(clips) + 1)
        packed = np.zeros((firsts[-1] + 1) * SPEECH_FRAME, np.float32)
        for clip, first in zip(clips, firsts, strict=False):
            copy_as_float(clip, packed[(first + 1) * SPEECH_FRAME :][: len(clip)])
        signal = torch.from_numpy(packed).to(self._device)[SPEECH_FRAME - _CONTEXT :]
        x = self._features(signal.unfold(0, _CONTEXT + SPEECH_FRAME, SPEECH_FRAME))
        # The LSTM only looks back, so what follows a short clip in its line changes nothing.
        lines = np.minimum(firsts[:-1, None] + np.arange(max(counts)), len(x) - 1)
        states = self._lstm(x[torch.from_numpy(lines).to(self._device)])[0]
        return [line[:count] for line, count in zip(self._speech(states), counts, strict=True)]

    @torch.inference_mode()
    def follow(self, chunks: Sequence[npt.NDArray[np.float32]], memories: Sequence[Memory]) -> list[list[float]]:
        """The same for the next whole frames of many streams, on the CPU. It updates their memories."""
        order = sorted(range(len(chunks)), key=lambda number: -len(chunks[number]))
        counts = np.array([len(chunks[number]) // SPEECH_FRAME for number in order])
        firsts = np.cumsum(counts) - counts
        frames = np.concatenate([chunks[number] for number in order]).reshape(-1, SPEECH_FRAME)
        contexts = np.roll(frames[:, -_CONTEXT:], 1, 0)
        contexts[firsts] = [memories[number].context for number in order]
        # Step by step, with the streams that have run out at the end of the batch, where they are left behind.
        going = counts > np.arange(counts[0])[:, None]
        by_step = (firsts + np.arange(counts[0])[:, None])[going]
        x = self._features(torch.from_numpy(np.concatenate([contexts, frames], 1)[by_step]))
        states = np.stack([memories[number].state for number in order], 1)
        hidden, cell = kept = torch.from_numpy(states)
        weights, outputs = list(self._lstm.parameters()), []
        for step in x.split(going.sum(1).tolist()):
            if len(step) < len(hidden):
                kept[:, : len(hidden)] = torch.stack([hidden, cell])
                hidden, cell = hidden[: len(step)], cell[: len(step)]
            hidden, cell = torch.lstm_cell(step, [hidden, cell], *weights)
            outputs.append(hidden)
        kept[:, : len(hidden)] = torch.stack([hidden, cell])
        speech = np.empty(len(frames), np.float32)
        speech[by_step] = self._speech(torch.cat(outputs))
        found: list[list[float]] = [[]] * len(chunks)
        for place, (number, first, count) in enumerate(zip(order, firsts.tolist(), counts.tolist(), strict=True)):
            memories[number].context, memories[number].state = (
                chunks[number][-_CONTEXT:].copy(),
                states[:, place].copy(),
            )
            found[number] = speech[first : first + count].tolist()
        return found

    def _features(self, frames: torch.Tensor) -> torch.Tensor:
        """From frames that each start with their context."""
        steps = F.pad(frames, (0, _CONTEXT), "reflect").unfold(1, _TRANSFORM, _HOP).contiguous()
        x = torch.hypot(*(steps @ self._fourier).chunk(2, 2)).flatten(1)
        for bias, matrix in self._layers:
            x = torch.addmm(bias, x, matrix).relu_()
        return x

    def _speech(self, states: torch.Tensor) -> npt.NDArray[np.float32]:
        return (states.relu() @ self._head[0] + self._head[1]).sigmoid().cpu().numpy()
