"""The rules for other addresses are tested in this process: nothing here listens on one."""

import json
import logging
import time
import uuid

import httpx
import jwt
import pytest
from cryptography.hazmat.primitives.asymmetric import ec, rsa
from cryptography.hazmat.primitives.serialization import Encoding, PublicFormat
from fastapi.testclient import TestClient

from medarbor.cli import main, serving
from medarbor.errors import MedarborError
from medarbor.serve import access, server
from medarbor.serve.access import Access, Signers
from medarbor.serve.guard import check_nesting
from medarbor.serve.served import Served
from tests.serve.support import PATIENT, TOKEN, app_of, client_of, listening, predictor, refusal

BASE, ISSUER = "https://cds.example.org", "https://ehr.example.org"
KEY = ec.generate_private_key(ec.SECP384R1())
JSON = {"content-type": "application/json"}


def key_set(folder, key):
    path = folder / "keys.json"
    jwk = key if isinstance(key, dict) else jwt.algorithms.ECAlgorithm.to_jwk(key, as_dict=True)
    path.write_text(json.dumps({"keys": [jwk | {"kid": "one"}]}))
    return path


def signed(key=KEY, algorithm="ES384", header=None, **changes):
    now = int(time.time())
    claims = {"iss": ISSUER, "aud": f"{BASE}/cds-services", "iat": 0, "exp": 300, "jti": str(uuid.uuid4())}
    claims = {k: now + v if isinstance(v, int) else v for k, v in (claims | changes).items() if v is not None}
    return {"authorization": "Bearer " + jwt.encode(claims, key, algorithm, {"kid": "one"} | (header or {}))}


@pytest.fixture
def cds(tmp_path):
    signers = Signers(key_set(tmp_path, KEY.public_key()), [ISSUER])
    return client_of(access=Access(signers=signers, base_url=BASE))


@pytest.mark.parametrize(
    ("options", "said"),
    [
        ({"host": "0.0.0.0"}, "needs a key"),
        ({"host": "::"}, "needs a key"),
        ({"host": ""}, "needs a key"),
        ({"host": "localhost.example.org"}, "needs a key"),
        ({"base_url": BASE}, "needs a key"),
        ({"token": ""}, "at least 16"),
        ({"origins": ("*",)}, "no origin"),
    ],
)
def test_unsafe_settings_are_refused(options, said):
    with pytest.raises(MedarborError, match=said):
        Access(**options)


def test_loopback_checks_host_and_origin():
    client = client_of()
    for host in ("localhost:8000", "127.0.0.1", "[::1]:8000"):
        assert client.get("/", headers={"host": host}).status_code == 200
    for host in ("other.example.org", "127.0.0.1.example.org", "other.example.org@localhost", "[", ""):
        refusal(client.get("/health", headers={"host": host}), 400)
    foreign = client.post("/predict", json=PATIENT, headers={"origin": ISSUER})
    assert "--allow-origin" in refusal(foreign, 403)
    assert "access-control-allow-origin" not in foreign.headers


def test_cors_is_for_the_given_origins():
    client = client_of(access=Access(token=TOKEN, origins=(ISSUER + "/",)))
    asking = {"access-control-request-method": "POST", "access-control-request-headers": "authorization"}
    for origin, allowed in ((ISSUER, ISSUER), (BASE, None)):
        response = client.options("/cds-services", headers=asking | {"origin": origin})
        assert response.headers.get("access-control-allow-origin") == allowed


def test_a_token_guards_all_but_the_page_and_the_health_check():
    client = client_of(access=Access("0.0.0.0", TOKEN))
    for path in ("/", "/page.js", "/health"):
        response = client.get(path, headers={"host": "cds.example.org"})
        assert response.status_code == 200
        assert "default-src 'none'" in response.headers["content-security-policy"]
    for path in ("/predictors", "/predictors/medication", "/cds-services", "/openapi.json"):
        for wrong in (b"", b"Bearer", b"Bearer \xe9", f"Bearer {TOKEN}x".encode(), f"Basic {TOKEN}".encode()):
            refusal(client.get(path, headers={"authorization": wrong}), 401)
        assert client.get(path, headers={"authorization": f"bearer {TOKEN}"}).status_code == 200
    refusal(client.post("/predict", json=PATIENT), 401)


def test_a_jwt_counts_once(cds):
    headers = signed(aud=["other", f"{BASE}/cds-services"])
    assert cds.get("/cds-services", headers=headers).status_code == 200
    assert "used before" in refusal(cds.get("/cds-services", headers=headers), 401)


def test_a_wrong_jwt_is_refused(cds):
    wrong = [
        *(signed(**{claim: None}) for claim in ("iss", "aud", "exp", "iat", "jti")),
        signed(iss=ISSUER[:-1]),
        signed(aud=BASE),
        signed(aud=f"{BASE}/cds-services/medication"),
        signed(exp=-120),
        signed(exp=86400),
        signed(exp=float("inf")),
        signed(iat=200),
        signed(header={"kid": "two"}),
        signed(header={"typ": "other"}),
        signed(ec.generate_private_key(ec.SECP384R1())),
        signed(None, "none"),
        signed("s" * 48, "HS384"),
        {"authorization": "Bearer a.b.c"},
    ]
    assert [cds.get("/cds-services", headers=headers).status_code for headers in wrong] == [401] * len(wrong)


def test_a_full_replay_memory_refuses_until_entries_expire(cds, monkeypatch):
    monkeypatch.setattr(access, "MAX_REMEMBERED", 2)
    assert [cds.get("/cds-services", headers=signed()).status_code for _ in range(3)] == [200, 200, 503]
    later, headers = time.time() + 400, signed(exp=900)
    monkeypatch.setattr(access.time, "time", lambda: later)
    assert cds.get("/cds-services", headers=headers).status_code == 200


def test_keys_are_public_and_asymmetric(tmp_path):
    for key in (KEY, {"kty": "oct", "k": "c2VjcmV0"}, {"kty": "EC"}):
        with pytest.raises(MedarborError, match="public keys"):
            Signers(key_set(tmp_path, key), [ISSUER])
    private, path = rsa.generate_private_key(65537, 2048), tmp_path / "one.pem"
    path.write_bytes(private.public_key().public_bytes(Encoding.PEM, PublicFormat.SubjectPublicKeyInfo))
    client = client_of(access=Access(signers=Signers(path, [ISSUER]), base_url=BASE + "/"))
    assert client.get("/cds-services", headers=signed(private, "RS384")).status_code == 200


def test_nesting_is_counted_outside_strings():
    check_nesting(json.dumps([['\\"' + "[" * 99, "\\"]] * 40).encode())
    check_nesting(b"[" * 32 + b"]" * 31 + b",[]]")
    with pytest.raises(MedarborError, match="32 deep"):
        check_nesting(b'["\\\\", "]]]",' + b"[" * 32)


def test_a_real_server_limits_bodies_and_logs_no_patient_data(caplog, monkeypatch):
    def fail(self, question, wanted, **_):
        raise KeyError(question.cohort.nodes)

    app, padded = app_of(), json.dumps(PATIENT).encode().ljust(1 << 20)
    caplog.clear()  # of what training the predictor said
    with caplog.at_level(logging.INFO), listening(app) as address:
        with httpx.Client(base_url=address, headers=JSON, trust_env=False, timeout=60) as client:
            assert client.post("/predict", content=iter([padded])).status_code == 200
            assert "1 MiB" in refusal(client.post("/predict", content=padded + b" "), 413)
            refusal(client.post("/predict", content=iter([padded, b" "])), 413)
            assert "8 MiB" in refusal(client.post("/read", content=iter([padded] * 9)), 413)
            assert "nested" in refusal(client.post("/predict", content=b"[" * 100_000), 422)
            assert "not valid JSON" in refusal(client.post("/predict", content=b"{"), 422)
            monkeypatch.setattr(Served, "predict", fail)
            assert "4019" not in refusal(client.post("/predict", json=PATIENT), 500)
        with pytest.raises(MedarborError, match="Change --port"):
            server.listen("127.0.0.1", int(address.rpartition(":")[2]))
    [logged] = [record for record in caplog.records if record.name != "httpx"]
    assert logged.getMessage().startswith("A request failed with KeyError at")
    assert "4019" not in logged.getMessage()
    assert logged.exc_info is None


def test_the_command_serves_runs_under_their_names_with_the_token_of_the_environment(tmp_path, monkeypatch):
    started = []
    predictor("medication").save(tmp_path / "my run")
    monkeypatch.setenv("MEDARBOR_TOKEN", TOKEN)
    monkeypatch.setattr(
        server, "run", lambda app, listener, *_: started.extend([app, listener.getsockname()])
    )
    main(["serve", str(tmp_path / "my run"), str(tmp_path / "my run"), "--port", "0"])
    assert started[1][0] == "127.0.0.1"
    client = TestClient(started[0], "http://localhost")
    refusal(client.get("/predictors"), 401)
    listed = client.get("/predictors", headers={"authorization": f"Bearer {TOKEN}"}).json()["predictors"]
    assert [one["name"] for one in listed] == ["my-run", "my-run-2"]


def test_the_command_names_the_missing_extra(monkeypatch, capsys):
    monkeypatch.setattr(serving, "find_spec", lambda name: None)
    with pytest.raises(SystemExit, match="2"):
        main(["serve", "run"])
    assert ".[serve]" in capsys.readouterr().err
