import os

from support.cli import fanfold
from support.files import ECHO
from support.network import tls_in_front_of


def test_an_input_url_is_read_only_from_a_server_that_is_trusted(service, certificates, tmp_path):
    (flow := tmp_path / "flow.yaml").write_text(ECHO)
    with tls_in_front_of(service.server_address[1], certificates) as port:
        command = ("run", flow, "-i", f"https://ada:open-sesame@127.0.0.1:{port}/header/Authorization")
        refused = fanfold(*command)
        trusted = fanfold(*command, env=os.environ | {"SSL_CERT_FILE": certificates.authority})
    assert (refused.returncode, "certificate verify failed" in refused.stderr) == (2, True)
    assert "open-sesame" not in refused.stderr
    assert (trusted.stdout, len(service.requests)) == ('{"value":"Basic YWRhOm9wZW4tc2VzYW1l"}\n', 1)
