"""Encryption hides the value, and a wrong key or damage is named."""

import pytest

from stepgraph.checkpoint.serde.encrypted import EncryptedSerializer
from stepgraph.checkpoint.serde.jsonplus import JsonPlusSerializer
from stepgraph.errors import CorruptDataError, StorageError

KEY = b"0123456789abcdef"
aes = EncryptedSerializer.from_pycryptodome_aes


def test_the_value_is_hidden_and_comes_back(monkeypatch):
    name, data = aes(key=KEY).dumps_typed(("account 4711",))
    assert b"4711" not in data
    assert aes(key=KEY).dumps_typed(("account 4711",))[1] != data
    monkeypatch.setenv("LANGGRAPH_AES_KEY", KEY.decode())
    assert aes().loads_typed((name, data)) == ("account 4711",)


def test_values_from_before_encryption_still_load():
    assert aes(key=KEY).loads_typed(JsonPlusSerializer().dumps_typed({1})) == {1}


def test_what_langgraph_encrypted_is_read():
    theirs = pytest.importorskip("langgraph.checkpoint.serde.encrypted").EncryptedSerializer
    assert aes(key=KEY).loads_typed(theirs.from_pycryptodome_aes(key=KEY).dumps_typed({1})) == {1}


def test_a_wrong_key_damage_and_no_key_are_named():
    name, data = aes(key=KEY).dumps_typed("a")
    for key, blob in [(KEY[::-1], data), (KEY, data[:-1]), (KEY, b"")]:
        with pytest.raises(CorruptDataError, match="key is wrong or the data is damaged"):
            aes(key=key).loads_typed((name, blob))
    with pytest.raises(StorageError, match="is encrypted"):
        JsonPlusSerializer().loads_typed((name, data))


def test_a_missing_or_short_key_is_refused(monkeypatch):
    monkeypatch.delenv("LANGGRAPH_AES_KEY", raising=False)
    with pytest.raises(ValueError, match="LANGGRAPH_AES_KEY"):
        aes()
    with pytest.raises(ValueError, match="this one has 5"):
        aes(key=b"short")
