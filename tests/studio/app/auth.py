"""Lets the bearer of a name see that name's threads. A file `revoked-NAME` revokes the token."""

from pathlib import Path

from langgraph_sdk import Auth

auth = Auth()


@auth.authenticate
async def authenticate(authorization: str | None):
    name = (authorization or "").removeprefix("Bearer ")
    if name not in ("ada", "bo") or Path(f"revoked-{name}").exists():
        raise Auth.exceptions.HTTPException(401, "Unknown token.")
    return name


@auth.on.threads
async def own_threads(ctx, value):
    value.setdefault("metadata", {})["owner"] = ctx.user.identity
    return {"owner": ctx.user.identity}


@auth.on.assistants.search
async def nobody_searches(ctx, value):
    return False


@auth.on.store
async def own_items(ctx, value):
    value["namespace"] = (ctx.user.identity, *(value["namespace"] or ()))
