import pytest
import trustme


@pytest.fixture
def authority(installation):
    """An authority that the installation's commands and programs trust, by SSL_CERT_FILE alone."""
    made, path = trustme.CA(), installation.folder / "stand-ins.pem"
    made.cert_pem.write_to_path(path)
    installation.env["SSL_CERT_FILE"] = str(path)
    return made
