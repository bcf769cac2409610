import httpx
import pytest
from PIL import Image

from tests.browser import screenshot
from tests.support.demo import kept_demo


def test_the_kept_demo_shows_its_deletion_until_it_is_stopped(browser, tmp_path):
    with kept_demo(tmp_path) as demo:
        assert screenshot.draw(browser, demo.url, demo.key, tmp_path / "new.png") == []

    assert Image.open(tmp_path / "new.png").size == Image.open(screenshot.PICTURE).size
    assert "Attention maps: where the model looks" in (tmp_path / "report.html").read_text("utf-8")
    assert demo.process.returncode == 0
    with pytest.raises(httpx.ConnectError):
        httpx.get(demo.url)
