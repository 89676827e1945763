"""Renews the manual's pictures from the demo: `make screenshots`."""

import tempfile
from pathlib import Path

from tests.support.browser import PHONE, Visitor, chromium
from tests.support.installation import Installation
from tests.support.needs import ROOT

IMAGES = ROOT / "docs" / "images"
SETTLE_MS = 8000  # for the demo's clients to reach a limit


def main():
    IMAGES.mkdir(exist_ok=True)
    with (
        tempfile.TemporaryDirectory() as folder,
        Installation(Path(folder)) as demo,
        chromium() as browser,
    ):
        link = demo.serve(command="demo").link()
        wide = Visitor(browser).open(link, {"width": 1200, "height": 790})
        wide.wait_for_timeout(SETTLE_MS)
        wide.screenshot(path=IMAGES / "overview.png")
        wide.set_viewport_size({"width": 1200, "height": 930})
        wide.goto(f"{demo.web_url}/apis/monday?range=7d")
        wide.locator(".plot .bars").first.wait_for()
        wide.screenshot(path=IMAGES / "api.png")
        phone = Visitor(browser).open(link, PHONE)
        phone.locator("a[href^='/incidents/']").first.click()
        phone.locator(".plot .bars").first.wait_for()
        phone.set_viewport_size({**PHONE, "height": 900})
        phone.screenshot(path=IMAGES / "incident.png")


if __name__ == "__main__":
    main()
