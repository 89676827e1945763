from tests.cases import read


def test_a_paths_token_that_is_also_sent_as_a_header_keeps_its_own_account():
    def credential(token, headers):
        url = f"https://api.telegram.org/bot{token}/sendMessage"
        return read(url, provider="telegram", request_headers=headers).credential

    tokens = ("1001:FAKE-BOT-TOKEN-A", "1002:FAKE-BOT-TOKEN-B")
    twice = [credential(token, {"authorization": f"Bearer {token}"}) for token in tokens]
    assert twice == [credential(token, {}) for token in tokens]
    assert twice[0] != twice[1]
