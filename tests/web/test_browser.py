"""Tests of the search page and the report in Chromium."""

from urllib.parse import urlencode

import pytest
from playwright.sync_api import expect

from tests.reports.mixed_index import (
    DELETED_FILE_ID,
    HTML_MARKUP_NAME,
    SECOND_SHOT_ID,
    SIZE_BY_DUPLICATE_ID,
    SPECIAL_CHARACTERS_ID,
)
from tests.support.collections import CLASS_COLORS, make_jpeg
from tests.support.vectors import make_clustered_vectors, make_vector_index
from tests.web.servers import ServerProcess

PHONE_VIEWPORT = {"width": 360, "height": 740}
_DISPATCH_FILE_EVENT_SCRIPT = """([eventType, bytes]) => {
  const transfer = new DataTransfer();
  transfer.items.add(new File([new Uint8Array(bytes)], "upload.jpg"));
  document.body.dispatchEvent(eventType === "drop"
    ? new DragEvent(eventType, { dataTransfer: transfer, bubbles: true })
    : new ClipboardEvent(eventType, { clipboardData: transfer, bubbles: true }));
}"""


def locate_captions(page):
    return page.locator(".card .name")


def is_loaded(image):
    return image.evaluate("image => image.decode().then(() => image.naturalWidth > 0)")


def has_horizontal_overflow(page):
    return page.evaluate("() => document.documentElement.scrollWidth > innerWidth")


def open_search_view(page, server, item_id):
    page.goto(f"{server.printed_url}#{urlencode({'view': 'search', 'id': item_id})}")
    expect(page.locator("aside h2")).to_have_text(item_id)


def upload_with_file_chooser(page, data):
    with page.expect_file_chooser() as chooser:
        page.get_by_role("button", name="Search by image").press("Enter")
    chooser.value.set_files({"name": "upload.jpg", "mimeType": "image/jpeg", "buffer": data})


def press_until_focused(page, target, key="Tab"):
    for _ in range(20):
        page.keyboard.press(key)
        if target.evaluate("target => target === document.activeElement"):
            return
    pytest.fail(f"{target} is not focused after 20 presses of {key}")


def test_printed_url_signs_in_and_is_removed_from_address_bar(page, server):
    page.goto(f"{server.printed_url}#view=concepts")
    expect(page.get_by_role("heading", level=1)).to_have_text("Concepts")
    assert page.url == f"{server.base_url}#view=concepts"
    assert page.reload().status == 200
    assert is_loaded(page.locator("main img").first)


@pytest.mark.parametrize("item_id", ["blue/002.jpg", SPECIAL_CHARACTERS_ID, DELETED_FILE_ID])
def test_click_shows_neighbors_and_back_restores_list(page, server, mixed_index, item_id):
    page.goto(server.printed_url)
    page.get_by_role("link", name=item_id).click()
    expect(page.locator("aside h2")).to_have_text(item_id)
    expected_ids = mixed_index.search(id=item_id, k=24)["id"].to_pylist()
    expect(locate_captions(page)).to_have_text(expected_ids)
    assert is_loaded(page.locator("aside img"))
    page.go_back()
    expect(page.get_by_role("heading", level=1)).to_have_text(f"{len(mixed_index)} items")


@pytest.mark.parametrize("method", ["file chooser", "drop", "paste"])
def test_upload_shows_matches_and_overlays(page, server, mixed_index, method):
    image = make_jpeg(5, CLASS_COLORS["blue"])
    page.goto(server.printed_url)
    if method == "file chooser":
        upload_with_file_chooser(page, image)
    else:
        page.evaluate(_DISPATCH_FILE_EVENT_SCRIPT, [method, list(image)])
    expect(page.locator("aside h2")).to_have_text("upload.jpg")
    expect(locate_captions(page)).to_have_text(mixed_index.search(image, k=24)["id"].to_pylist())
    thumbnail_url = page.locator("aside img").get_attribute("src")
    page.get_by_label("Foreground").check()
    expect(page.locator("aside img")).not_to_have_attribute("src", thumbnail_url)
    assert is_loaded(page.locator("aside img"))


def test_invalid_upload_shows_error_and_page_remains_usable(page, server):
    page.goto(server.printed_url)
    upload_with_file_chooser(page, b"%PDF-1.7")
    expect(page.get_by_role("alert")).to_contain_text("a PDF or PostScript document")
    page.get_by_role("link", name="Browse").click()
    expect(locate_captions(page).first).to_have_text("blue/000.jpg")


def test_keyboard_reaches_search_contributions_and_overlays(page, server, mixed_index):
    page.goto(server.printed_url)
    press_until_focused(page, page.get_by_role("link", name="blue/001.jpg"))
    page.keyboard.press("Enter")
    expect(page.locator("aside h2")).to_have_text("blue/001.jpg")
    press_until_focused(page, page.locator("summary").first)
    page.keyboard.press("Enter")
    [match] = mixed_index.search(id="blue/001.jpg", k=1, explain=True).to_pylist()
    expected_lines = [
        f"{name}{value:.2f}".replace("-", "−") for name, value in match["contributions"].items()
    ]
    expect(page.locator("details[open] li")).to_have_text(expected_lines)
    press_until_focused(page, page.get_by_label("Image", exact=True), "Shift+Tab")
    page.keyboard.press("ArrowRight")
    expect(page.locator("main img[src*='layer=saliency']")).to_have_count(25)
    assert is_loaded(page.locator("aside img"))


def test_tabs_show_concepts_and_duplicates(page, server):
    page.goto(server.printed_url)
    page.get_by_role("link", name="Concepts").click()
    page.get_by_role("link", name=HTML_MARKUP_NAME, exact=True).click()
    expect(page.get_by_role("heading", level=1)).to_have_text(HTML_MARKUP_NAME)
    expect(locate_captions(page).first).to_contain_text("red/")
    page.get_by_role("link", name="Duplicates", exact=True).click()
    group = page.locator("section", has_text="duplicates/large.jpg")
    expect(group.locator(".name")).to_have_text(list(SIZE_BY_DUPLICATE_ID))
    expect(group.locator(".card").first).to_contain_text("Keep")


def test_shot_shows_keyframe_and_time_range(page, server):
    open_search_view(page, server, SECOND_SHOT_ID)
    expect(page.locator("aside .time-range")).to_have_text("0:01.0 – 0:02.0")
    assert is_loaded(page.locator("aside img"))
    assert page.locator("aside img").evaluate("image => image.naturalWidth") == 160


def test_empty_result_shows_notice(page, server):
    open_search_view(page, server, "red/000.jpg")
    page.get_by_label("Id prefix").fill("nonexistent/")
    page.keyboard.press("Enter")
    expect(page.get_by_text("No items match.")).to_be_visible()
    expect(locate_captions(page)).to_have_count(0)


def test_search_view_fits_phone_viewport(page, server):
    page.set_viewport_size(PHONE_VIEWPORT)
    open_search_view(page, server, SPECIAL_CHARACTERS_ID)
    assert not has_horizontal_overflow(page)


def test_sign_in_form_leads_to_paginated_list(page, tmp_path):
    index = make_vector_index(tmp_path, *make_clustered_vectors(70))
    token = "a-dummy-token-for-tests"
    with ServerProcess(index.stored_snapshot.root, environment={"FOVEAL_TOKEN": token}) as server:
        page.goto(server.printed_url)
        page.get_by_label("Token").fill("wrong")
        page.keyboard.press("Enter")
        expect(page.get_by_role("alert")).to_have_text("The token is invalid.")
        page.get_by_label("Token").fill(token)
        page.keyboard.press("Enter")
        assert is_loaded(page.locator("main img").first)
        expect(page.get_by_label("Saliency")).to_be_disabled()
        page.get_by_role("button", name="Show more").click()
        expect(locate_captions(page)).to_have_text(sorted(index.table()["id"].to_pylist()))
        expect(page.get_by_role("button", name="Show more")).to_be_hidden()


def test_report_renders_without_server(page, mixed_index, tmp_path):
    mixed_index.report(tmp_path / "report.html")
    page.set_viewport_size(PHONE_VIEWPORT)
    page.goto((tmp_path / "report.html").as_uri())
    assert page.evaluate("() => [...document.images].every(image => image.naturalWidth > 0)")
    assert not has_horizontal_overflow(page)
    expect(page.locator("#neighbors .card")).to_have_count(8 * 6)
    expect(page.locator("#saliency img")).to_have_count(3 * 6)
    expect(page.locator("#concepts h3")).to_have_text([HTML_MARKUP_NAME, "blue", "green"])
    expect(page.locator("#duplicates")).to_contain_text("duplicates/small.jpg")
    expect(page.locator("#failures")).to_contain_text(f"blue/{HTML_MARKUP_NAME}.jpg")
    page.locator("summary").first.press("Enter")
    expect(page.locator("details li").first).to_be_visible()
