"""The standing forward proxy, from its configuration to a recorded call."""

import ssl
import subprocess

import pytest

from collector.settings import read_settings
from collector.sources.proxy.authority import Authority
from dashboard.models import Change, ForwardProxy
from tests.support.installation import eventually
from tests.support.needs import program
from tests.support.recording import add_api
from tests.support.tls_api import tls_api
from tests.support.wire import OK, ScriptedServer


def test_it_needs_a_key_and_reaches_only_what_the_admin_allowed(installation, authority):
    def curl(url, *options, user=None, trust="ours.pem"):
        """The status of the CONNECT request, and that of the call."""
        words = [program("curl"), "-so", "/dev/null", "-w", "%{http_connect} %{http_code}"]
        words += ["-x", installation.proxy_url, "-U", user or f"sync:{key}", "--cacert", trust]
        done = subprocess.run(
            [*words, *options, url], env=installation.env, cwd=folder, capture_output=True
        )
        return done.stdout.decode()

    folder = installation.folder
    with (
        tls_api(authority) as api,
        tls_api(authority, "localhost") as later,
        tls_api(authority) as listed,
        ScriptedServer(OK) as unlisted,
    ):
        key = installation.run("key", "add", "fleet").stdout.strip()
        installation.run("api", "add", "orders", f"{api.url}/v1")
        installation.serve()
        assert curl(f"{api.url}/v1/off", trust="stand-ins.pem") == "400 000"

        config = f'[forward_proxy]\nenabled = true\ntunnel_hosts = ["{listed.address}"]\n'
        (folder / "on.toml").write_text(config)
        installation.run("config", "apply", "on.toml")
        (folder / "ours.pem").write_text(installation.run("certificate").stdout)
        assert curl(f"{api.url}/v1/a") == "200 200"
        assert curl(f"{api.url}/v1/a", user="sync:qm_wrong") == "407 000"
        assert curl(f"{api.url}/admin") == "200 403"
        assert curl(f"{api.url}/v1/../admin", "--path-as-is") == "200 403"
        assert curl(f"{api.url}/v1/a", "-H", f"Host: {listed.address}") == "200 403"
        assert curl(listed.url, trust="stand-ins.pem") == "200 200"
        assert curl(unlisted.url) == "000 403"
        assert curl(unlisted.url, "--proxytunnel") == "403 000"
        assert (api.paths, unlisted.connections) == (["/v1/a"], 0)

        installation.run("api", "add", "later", later.url)
        assert curl(later.url, trust="stand-ins.pem") == "200 200"
        assert "certificate --renew" in installation.run("config", "apply", "on.toml").stderr
        (folder / "new.pem").write_text(installation.run("certificate", "--renew").stdout)
        eventually(lambda: curl(later.url, trust="new.pem") == "200 200")
        assert curl(later.url) == "200 000"  # the earlier certificate does not name it
        assert curl(f"{api.url}/v1/a") == "200 200"

    installation.stop()
    assert [(row["client"], row["calls"]) for row in installation.report("client")] == [("sync", 3)]
    assert "enabled = true" in installation.run("config", "export").stdout
    assert installation.files_holding(read_settings(installation.data_dir).forward.key.hex()) == []


@pytest.mark.parametrize(
    ("certified", "host"),
    [(["a.test"], "b.test"), (["a.test"], "127.0.0.1"), (["127.0.0.2"], "b.test"), ([], "b.test")],
)
def test_a_client_rejects_a_certificate_for_another_host(certified, host):
    ours = Authority.create(certified)
    there, back = ssl.MemoryBIO(), ssl.MemoryBIO()
    trust = ssl.create_default_context(cadata=ours.certificate.decode())
    client = trust.wrap_bio(back, there, server_hostname=host)
    for side in (client, ours.tls_context(host).wrap_bio(there, back, server_side=True)):
        with pytest.raises(ssl.SSLWantReadError):
            side.do_handshake()
    with pytest.raises(ssl.SSLCertVerificationError, match="subtree violation"):
        client.do_handshake()


def test_the_page_turns_it_on_renews_it_and_discards_its_key(admin_client, settings):
    page = "/settings/forward-proxy"
    for bad in ("*", "*.com", "https://example.org", "example.org:99999"):
        assert "Entry 2 is not a host" in admin_client.post(page, {"tunnel_hosts": f"a {bad}"}).text
    admin_client.post(page, {"enabled": "on", "tunnel_hosts": "Example.org, *.example.com"})
    published = read_settings(settings.DATA_DIR).forward
    assert published.tunnel_hosts == ("example.org", "*.example.com")
    assert admin_client.get("/quotamark-ca.pem").content == published.certificate

    api = add_api()
    assert "until an admin renews" in admin_client.get(f"/apis/{api.slug}/connect").text
    admin_client.post(f"{page}/renew")
    assert "export HTTPS_PROXY=" in admin_client.get(f"/apis/{api.slug}/connect").text

    admin_client.post(page, {"tunnel_hosts": "example.org"})
    assert (read_settings(settings.DATA_DIR).forward, ForwardProxy.current().key) == (None, None)
    assert Change.objects.filter(thing="forward proxy").count() == 3
