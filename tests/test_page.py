"""The web page and /docs, in Chromium."""

import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from earful.audio.samples import EXAMPLE_CLIP
from earful.formats.files import render
from tests.support.speech import CALL, encoded

expect.set_options(timeout=60_000)


@pytest.fixture
def page(server, tmp_path):
    chromium = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
    if not chromium:
        pytest.skip("Chromium is not installed")
    with sync_playwright() as playwright:
        (tmp_path / "voice.wav").write_bytes(encoded(CALL))
        microphone = ["--use-fake-device-for-media-stream", "--use-fake-ui-for-media-stream"]
        microphone.append(f"--use-file-for-fake-audio-capture={tmp_path / 'voice.wav'}")
        page = playwright.chromium.launch(executable_path=chromium, args=microphone).new_page(base_url=server.url)
        asked, errors = [], []
        page.on("request", lambda request: asked.append(request.url))
        page.on("pageerror", lambda error: errors.append(error))
        yield page
    assert not errors
    assert all(url.removeprefix("blob:").startswith((server.url, "data:")) for url in asked)


def test_dropped_files_become_words_to_click_and_subtitles(page, engine):
    expected = engine.transcribe(EXAMPLE_CLIP)
    page.goto("/")
    dropped = page.evaluate_handle(
        """(bytes) => {
            const transfer = new DataTransfer();
            transfer.items.add(new File([new Uint8Array(bytes)], "talk.flac"));
            transfer.items.add(new File(["not audio"], "<img src=x onerror=oops()>.mp3"));
            return transfer;
        }""",
        list(EXAMPLE_CLIP.read_bytes()),
    )
    page.dispatch_event("#drop", "drop", {"dataTransfer": dropped})
    bad, good = page.locator("article").all()
    expect(bad.get_by_role("alert")).to_contain_text("<img src=x onerror=oops()>.mp3: cannot be decoded")
    expect(good.locator(".text span")).to_have_text([word.word for word in expected.words])
    good.locator(".text span").nth(20).click()
    playing, time = good.locator("audio").evaluate("(audio) => [!audio.paused, audio.currentTime]")
    assert playing and time >= expected.words[20].start - 0.001
    for format in ("srt", "vtt"):
        with page.expect_download() as download:
            good.get_by_text(format.upper()).click()
        assert download.value.suggested_filename == f"talk.{format}"
        assert download.value.path().read_text() == render(expected, format)


def test_the_microphone_gets_live_captions(page):
    page.goto("/")
    page.get_by_text("Caption my microphone").click()
    expect(page.locator(".partial")).to_contain_text("speech into text")
    expect(page.locator(".text")).to_contain_text("for yourself")
    page.get_by_text("Stop captions").click()
    expect(page.get_by_role("status")).to_have_text("Ended")
    expect(page.locator(".partial")).to_be_empty()
    expect(page.get_by_role("alert")).to_be_hidden()
    assert "judge the results" in page.locator(".text").inner_text()


def test_docs_can_send_a_request(page):
    page.goto("/docs")
    page.locator(".opblock-post .opblock-summary-control").first.click()
    page.get_by_text("Try it out").click()
    page.locator("input[type=file]").set_input_files(EXAMPLE_CLIP)
    page.get_by_text("Execute").click()
    expect(page.locator(".live-responses-table")).to_contain_text("turns speech into text")
