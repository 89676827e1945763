import gzip

import pytest

from collector.ingest.payload import MAX_BYTES, MAX_NESTING, IngestError, parse_json, unzip
from collector.ingest.skew import judge_skew


@pytest.mark.parametrize(
    ("body", "coding", "status", "cause"),
    [
        pytest.param(gzip.compress(bytes(MAX_BYTES + 1), 1), "gzip", 413, "Unzipped", id="a bomb"),
        pytest.param(gzip.compress(b"{}")[:-6], "gzip", 400, "not valid gzip", id="cut short"),
        pytest.param(b"{}", "gzip", 400, "not valid gzip", id="not zipped"),
        pytest.param(b"{}", "zstd", 415, "gzip", id="another coding"),
    ],
)
def test_a_body_that_cannot_be_unzipped_is_refused(body, coding, status, cause):
    with pytest.raises(IngestError, match=cause) as refusal:
        unzip(body, coding)
    assert refusal.value.status == status


def test_nesting_has_a_limit_that_text_does_not_count_against():
    def nested(depth):
        return b"[" * depth + b'"\\"[[[{{{"' + b"]" * depth

    assert parse_json(nested(MAX_NESTING))
    for body in (nested(MAX_NESTING + 1), b"[" * 1_000_000):
        with pytest.raises(IngestError, match="nested more than 64"):
            parse_json(body)


@pytest.mark.parametrize(
    ("seen", "judged"),
    [
        pytest.param([-0.01, -1.5, -0.2], [0, 0, 0], id="time in transit is no skew"),
        pytest.param([299, 300, 299.5], [299, 300, 300], id="ahead"),
        pytest.param([-300, -301], [-300, -300], id="behind"),
        pytest.param([-4, -0.1], [0, 0], id="a first batch that was held up"),
        pytest.param([-4, -4.5], [0, -4], id="a little behind"),
        pytest.param([0, -60, 0], [0, 0, 0], id="one batch that was held up"),
        pytest.param([0, -60, -61, -61], [0, 0, -60, -60], id="a clock set back"),
    ],
)
def test_skew_follows_the_senders_clock(seen, judged):
    skew = None
    for ahead_s, expected in zip(seen, judged, strict=True):
        skew = judge_skew(skew, 1000 + ahead_s, 1000)
        assert skew.seconds == expected
