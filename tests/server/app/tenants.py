"""Encryption with a key for each tenant, and priorities."""

import json
import warnings
from base64 import urlsafe_b64encode

from cryptography.fernet import Fernet
from langgraph_sdk import Encryption, Priority

KEYS = {name: Fernet(urlsafe_b64encode(name.encode().ljust(32))) for name in ("ann", "bob")}


def encryption_with(*kinds, keys=KEYS):
    with warnings.catch_warnings(action="ignore"):  # The SDK says that it is in beta.
        made = Encryption()

    def key(ctx):
        return keys[ctx.metadata["tenant"]]

    @made.context
    async def of_user(user, ctx):
        return {"tenant": user.identity}

    if "blob" in kinds:

        @made.encrypt.blob
        async def encrypt_blob(ctx, data):
            return key(ctx).encrypt(data)

        @made.decrypt.blob
        async def decrypt_blob(ctx, data):
            return key(ctx).decrypt(data)

    if "json" in kinds:

        @made.encrypt.json
        async def encrypt_json(ctx, data):
            return {
                name: each
                if name == "owner"
                else key(ctx).encrypt(json.dumps(each).encode()).decode()
                for name, each in data.items()
            }

        @made.decrypt.json
        async def decrypt_json(ctx, data):
            return {
                name: each if name == "owner" else json.loads(key(ctx).decrypt(each))
                for name, each in data.items()
            }

    return made


encryption = encryption_with("blob", "json")

with warnings.catch_warnings(action="ignore"):
    priority = Priority()


@priority.assign
async def assign(ctx):
    return {"priority": ctx.run_metadata.get("level"), "fairness_group": ctx.user.identity}
