import pytest
import trustme

from collector.sources.run.trust import BUNDLE_VARIABLES


@pytest.fixture
def authority(installation):
    """An authority that the installation's commands and programs trust, by SSL_CERT_FILE alone."""
    made, path = trustme.CA(), installation.folder / "stand-ins.pem"
    made.cert_pem.write_to_path(path)
    for name in BUNDLE_VARIABLES:
        installation.env.pop(name, None)
    installation.env["SSL_CERT_FILE"] = str(path)
    return made
