"""`earful score`."""

import json
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from earful.command_line import command, print_in_utf8, say
from earful.errors import SetupError

if TYPE_CHECKING:
    from earful.formats.output.folder import Output

_IDS_SHOWN = 5


@command
def score(
    output: Annotated[str, typer.Argument(help="A bulk job's output.")],
    normalize: Annotated[
        Literal["auto", "none"], typer.Option(help="auto is the Open ASR Leaderboard's way; none compares as written.")
    ] = "auto",
    language: Annotated[str | None, typer.Option(help="The language to normalise for. Default: the job's.")] = None,
    worst: Annotated[int, typer.Option(min=0, help="How many of the worst clips to show.")] = 10,
    trials: Annotated[str | None, typer.Option(help="For embeddings: a trial list, as Kaldi's or VoxCeleb's.")] = None,
    utt2spk: Annotated[str | None, typer.Option(help="Kaldi's file, for trials that name speakers.")] = None,
    p_target: Annotated[float, typer.Option(min=1e-9, max=1 - 1e-9, help="The prior for minDCF.")] = 0.01,
    scores: Annotated[Path | None, typer.Option(help="Write each trial's score to this file.")] = None,
    det: Annotated[Path | None, typer.Option(help="Plot the DET curve in this PNG, SVG or PDF file.")] = None,
    as_json: Annotated[bool, typer.Option("--json", help="One JSON object, for scripts.")] = False,
) -> None:
    """Print a bulk job's error rates: of words where its input had references, or of speaker trials."""
    from earful.formats.output.folder import open_output

    folder = open_output(output)
    if not folder.is_finished():
        say("The job has not finished, so this scores only the rows so far.")
    if trials or utt2spk or scores or det:
        folder.require("embed", "Scoring trials")
    if folder.settings()["task"] == "transcribe":
        _score_words(folder, language, normalize, worst, as_json)
    elif trials:
        from earful.cli.trials import score_trials

        score_trials(folder, trials, utt2spk, p_target, scores, det, as_json)
    else:
        raise SetupError(f"{folder.location} holds speaker embeddings. --trials names the pairs to score.")


def _score_words(folder: "Output", language: str | None, normalize: str, worst: int, as_json: bool) -> None:
    from earful.formats.output.references import clips_to_score
    from earful.scoring import errors

    clips, failed = clips_to_score(folder, language)
    found = errors.score(clips, normalize != "none", worst)
    if not found.clips:
        raise SetupError(f"No row of {folder.location} has a reference. --text-column names a manifest's references.")
    print_in_utf8()
    if as_json:
        report = {
            "wer": found.words.as_dict(),
            "cer": found.characters.as_dict(),
            "clips": found.clips,
            "wrong_clips": found.wrong_clips,
            "unscored_clips": found.unscored_clips,
            "failed": sorted(failed),
            "normalized_as": found.languages,
            "worst": [{"id": each.id, **each.words.as_dict(), "differences": each.differences} for each in found.worst],
        }
        print(json.dumps(report, ensure_ascii=False))
        return
    print(found.words.kaldi_line("WER"), found.characters.kaldi_line("CER"), sep="\n")
    print(f"%SER {100 * found.wrong_clips / found.clips:.2f} [ {found.wrong_clips} / {found.clips} ]")
    print(f"Normalised as: {', '.join(f'{name} ({count})' for name, count in found.languages.items())}")
    if failed:
        shown = ", ".join(sorted(failed)[:_IDS_SHOWN]) + ", …" * (len(failed) > _IDS_SHOWN)
        print(f"Failed, and counted as deletions: {len(failed)} ({shown})")
    if found.unscored_clips:
        print(f"Left out, with no words in the reference: {found.unscored_clips}")
    for each in found.worst:
        print(f"\n{each.id}: {each.words.total} / {each.words.length}\n  {each.differences}")
