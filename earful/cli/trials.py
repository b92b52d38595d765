"""`earful score --trials`, and what it shares with `earful export` for embeddings."""

import json
from pathlib import Path

import numpy as np

from earful.command_line import say
from earful.formats.output.export import kaldi_key
from earful.formats.output.folder import Output
from earful.formats.output.vectors import Vectors, by_speaker, read_vectors
from earful.formats.speaker_lists import read_speakers, read_trials
from earful.scoring.trials import Tradeoff, cosines
from earful.stores import explained

_REJECTED = -1.0


def speakers_of(clips: Vectors, utt2spk: str) -> tuple[Vectors, list[int]]:
    """Each speaker's vector, and the number of clips in it."""
    places, absent = read_speakers(utt2spk, clips.ids)
    if absent:
        say(f"Clips of {utt2spk} that the output lacks: {absent}.")
    return by_speaker(clips, places)


def score_trials(
    output: Output,
    trials_file: str,
    utt2spk: str | None,
    target_prior: float,
    scores_file: Path | None,
    plot_file: Path | None,
    as_json: bool,
) -> None:
    vectors = read_vectors(output)
    if utt2spk:  # A name that is both a clip's and a speaker's means the clip.
        speakers = speakers_of(vectors, utt2spk)[0]
        vectors = Vectors(speakers.ids + vectors.ids, np.concatenate([speakers.matrix, vectors.matrix]))
    trials = read_trials(trials_file, vectors.ids)
    scores = cosines(vectors.matrix, trials.pairs)
    failed = int(np.isnan(scores).sum())
    scores = np.nan_to_num(scores, nan=_REJECTED)
    if scores_file:
        keys = list(map(kaldi_key, vectors.ids))
        lines = zip(trials.pairs.tolist(), scores.tolist(), strict=True)
        with explained(f"write {scores_file}"), scores_file.open("w", encoding="utf-8") as file:
            file.writelines(f"{keys[one]} {keys[other]} {score:.6f}\n" for (one, other), score in lines)
    tradeoff, targets = Tradeoff.of(scores, trials.is_target), int(trials.is_target.sum())
    (rate, rate_threshold), (cost, cost_threshold) = tradeoff.equal_error(), tradeoff.least_cost(target_prior)
    if as_json:
        report = {
            "eer": {"percent": round(100 * rate, 4), "threshold": round(rate_threshold, 6)},
            "min_dcf": {"cost": round(cost, 6), "threshold": round(cost_threshold, 6), "p_target": target_prior},
            "trials": len(scores),
            "targets": targets,
            "failed_trials": failed,
        }
        print(json.dumps(report))
    else:
        print(f"%EER {100 * rate:.3f} at threshold {rate_threshold:.4f}")
        print(f"minDCF {cost:.4f} at threshold {cost_threshold:.4f} (p_target {target_prior:g})")
        print(f"Trials: {len(scores)}, of which {targets} are targets")
        if failed:
            print(f"With a failed clip, and counted as rejected: {failed}")
    if plot_file:
        tradeoff.plot(plot_file)
