"""What holds for any lengths: cutting, packing, scheduling and spelling."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from earful.audio.cut import Cutter, Piece, PieceLengths
from earful.audio.samples import RATE
from earful.audio.silence import sounding
from earful.engine.scheduler import Scheduler
from earful.engine.tasks import Job, Turn, Urgency
from earful.kernels.packing import MIN_CLIP_ROWS, Geometry, Packing, build_index
from earful.kernels.plan import cpu_plan, gpu_plan
from earful.models.catalog import open_model
from earful.models.listening import SPEECH_FRAME, Detect, Run, Span, together
from earful.options import CallOptions
from earful.search.found import Found
from tests.support.batches import GEOMETRY
from tests.support.tiny_model import TOKENS

lengths = st.integers(1600, 40 * RATE) | st.integers(1600, 22_000)


def cut(blocks, lengths):
    cutter = Cutter(lengths)
    return [piece for block in blocks for piece in cutter.feed(block)] + list(cutter.finish())


@given(st.lists(st.integers(0, 100_000), max_size=8), st.integers(0, 99))
def test_cutting_covers_every_sample_however_the_blocks_fall(sizes, seed):
    limits = PieceLengths(whole=5 * RATE, shortest=RATE, longest=5 * RATE // 2)
    samples = np.random.default_rng(seed).normal(size=sum(sizes)).astype(np.float32)
    pieces = cut(np.split(samples, np.cumsum(sizes, dtype=int)), limits)
    sizes = [len(piece.samples) for piece in pieces]
    assert np.array_equal(np.concatenate([samples[:0], *(piece.samples for piece in pieces)]), samples)
    assert [piece.start for piece in pieces] == np.cumsum([0, *sizes])[:-1].tolist()
    assert len(pieces) <= 1 if len(samples) <= limits.whole else all(RATE <= size <= limits.longest for size in sizes)
    assert sizes == [len(piece.samples) for piece in cut([samples], limits)]


@given(st.integers(31 * RATE, 200 * RATE), st.sampled_from([(30, 20, 30), (30, 29, 30)]))
def test_pieces_fill_a_window_and_none_is_a_stub(length, seconds):
    limits = PieceLengths(*(RATE * each for each in seconds))
    sizes = [len(piece.samples) for piece in cut([np.random.default_rng(0).integers(99, size=length)], limits)]
    assert sum(sizes) == length and max(sizes) <= limits.longest
    assert all(size >= limits.shortest for size in sizes[:-2]) and min(sizes[-2:]) >= 0.399 * sum(sizes[-2:])


def test_cuts_fall_in_pauses():
    samples = np.random.default_rng(0).normal(size=50 * RATE).astype(np.float32)
    samples[17 * RATE :][: RATE // 5] *= 0.01
    assert 17 * RATE < cut([samples], PieceLengths(40 * RATE, 8 * RATE, 20 * RATE))[1].start < 17.2 * RATE


@given(st.lists(st.tuples(st.booleans(), st.integers(1000, 30_000)), min_size=1, max_size=6))
def test_only_silence_is_left_out(stretches):
    samples = np.concatenate([np.full(length, 0.1 * loud, np.float32) for loud, length in stretches])
    kept = np.zeros(len(samples), bool)
    for start, end in sounding(samples):
        kept[start:end] = True
    assert not samples[~kept].any()
    assert bytes(RATE + 400) not in (samples[kept] != 0).tobytes()


@given(st.integers(0, 10**6), st.integers(RATE // 10, 30 * RATE))
def test_times_run_forwards_whatever_the_model_and_detector_answer(tiny_model, seed, length):
    model, random = open_model(str(tiny_model)), np.random.default_rng(seed)
    samples = random.normal(size=length).astype(np.float32)
    samples[random.integers(length) :][: random.integers(2 * RATE)] = 0
    listener, answer, transcriptions = model.listen(Span([Piece(samples, 5 * RATE)], CallOptions()), False), None, 0
    with pytest.raises(StopIteration) as done:
        while need := listener.send(answer):
            if isinstance(need, Detect):
                answer = random.random(-(-len(need.samples) // SPEECH_FRAME))
                continue
            frames = np.sort(random.integers(GEOMETRY.rows(len(need.samples)), size=random.integers(12)))
            tokens = [(random.integers(TOKENS - 1), at, random.integers(4), random.uniform(0.4, 1)) for at in frames]
            answer, transcriptions = Found(np.array(tokens, np.float32).reshape(-1, 4)), transcriptions + 1
    result = model.assemble("", done.value.value, [], CallOptions())
    times = [5, *(time for word in result.words for time in (word.start, word.end)), result.duration]
    assert times == sorted(times)
    assert transcriptions <= 26


GEOMETRIES = [GEOMETRY, Geometry(160, 2, overhang=240, gap=2, tile=100), Geometry(320, 1, overhang=80, gap=1, tile=128)]


@given(st.lists(lengths, max_size=8), st.sampled_from(GEOMETRIES), st.booleans())
def test_every_row_is_in_one_clip_and_one_tile(samples, geometry, on_gpu):
    plan = gpu_plan(16_896, geometry) if on_gpu else cpu_plan(2000, 16_100, geometry)
    rows = plan.rows_for(sum(map(geometry.cost, samples)))
    packing = Packing(torch.from_numpy(build_index(samples, geometry, rows)), rows, geometry)
    assert [clip.samples for clip in packing.clips if clip.samples] == samples
    assert sum(samples) <= geometry.sample_capacity(rows)
    assert len(samples) <= plan.slots_for(len(samples)) <= plan.max_rows // MIN_CLIP_ROWS
    covered = []
    for number, start in packing.tiles.tolist():
        first_row, length = packing.table[number, :2].tolist()
        tile = range(first_row + start, first_row + min(start + geometry.tile, length))
        assert (packing.row_clips[tile.start : tile.stop] == number).all()
        covered += tile
    assert covered == list(range(rows))


def queue(scheduler, lengths, *turn):
    def listener(length):
        yield Run(np.zeros(length), None)
        return length

    scheduler.start(job := Job(Turn(*turn)), together(list(map(listener, lengths))))
    return job


@given(st.lists(st.lists(st.integers(1, 120), max_size=5), max_size=20), st.sets(st.integers(0, 19)))
def test_batches_keep_to_the_budget_and_every_wanted_piece_runs_once(spans, cancelled):
    scheduler = Scheduler(100, cost=lambda samples: samples)
    jobs = [queue(scheduler, span) for span in spans]
    wanted = [number for number, job in enumerate(jobs) if number not in cancelled or not job.future.cancel()]
    ran = 0
    while batch := scheduler.take(1000):
        assert len(batch) == 1 or sum(map(scheduler.cost, batch)) <= 100
        ran += len(batch)
        assert not any(task.resume() for task in reversed(batch))
    assert ran == sum(len(spans[number]) for number in wanted)
    assert all(jobs[number].future.result(0) == spans[number] for number in wanted)
    assert scheduler.is_empty and not scheduler.has_full_batch


@given(
    st.lists(st.lists(st.integers(1, 100), min_size=1, max_size=60), max_size=4), st.integers(0, 9), st.integers(1, 100)
)
def test_a_newcomer_waits_for_one_piece_of_each_caller(callers, head_start, length):
    scheduler = Scheduler(100, cost=lambda samples: samples)
    for caller, lengths in enumerate(callers):
        queue(scheduler, lengths, caller)
    for _ in range(head_start):
        scheduler.take(100)
    queue(scheduler, [length], "new")
    assert "new" in [task.job.caller for _ in range(len(callers) + 1) for task in scheduler.take(100)]


def test_finals_go_first_and_partials_last_but_requests_are_never_shut_out():
    scheduler = Scheduler(100, cost=lambda samples: samples)
    for urgency in [Urgency.PARTIAL, Urgency.REQUEST] + [Urgency.FINAL] * 5:
        queue(scheduler, [60], object(), urgency)
    order = [task.job.urgency.name[0] for _ in range(7) for task in scheduler.take(100)]
    assert "".join(order) == "FFFRFFP"


@given(st.lists(st.tuples(st.integers(0, TOKENS - 2), st.integers(0, 4)), max_size=40), st.integers(0, 10**9))
def test_words_never_overlap_or_leave_their_piece(tiny_model, steps, first_sample):
    frames = np.cumsum([0, *(duration for _, duration in steps)])
    tokens = np.array(
        [(token, at, duration, 0.5) for (token, duration), at in zip(steps, frames, strict=False)], np.float32
    )
    start = first_sample / RATE
    end = start + max(frames[-1] - 2, 2) * 0.0799
    words = open_model(str(tiny_model)).speller.words(tokens, start, end, None)
    assert "".join(word.word for word in words) == "".join(f"t{token}" for token, _ in steps if token)
    times = [start - 0.001, *(time for word in words for time in (word.start, word.end)), end]
    assert times == sorted(times)
