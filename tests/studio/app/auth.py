"""Lets the bearer of a name see that name's threads, and no others."""

from langgraph_sdk import Auth

auth = Auth()


@auth.authenticate
async def authenticate(authorization: str | None):
    if authorization not in ("Bearer ada", "Bearer bo"):
        raise Auth.exceptions.HTTPException(401, "Unknown token.")
    return authorization.removeprefix("Bearer ")


@auth.on.threads
async def own_threads(ctx, value):
    value.setdefault("metadata", {})["owner"] = ctx.user.identity
    return {"owner": ctx.user.identity}
