"""Each user has their own threads, assistants, crons and part of the store."""

from langgraph_sdk import Auth

auth = Auth()


@auth.authenticate
async def identify(authorization):
    name = (authorization or "").removeprefix("Bearer ")
    if name not in ("ann", "bob", "guest"):
        raise Auth.exceptions.HTTPException(401, "Who are you?")
    return {"identity": name, "token": f"token-of-{name}"}


@auth.on
async def own(ctx, value):
    if ctx.user.identity == "guest":
        return False
    mark = {"owner": ctx.user.identity}
    metadata = value.setdefault("metadata", {})
    metadata["owner"] = metadata.pop("give_to", ctx.user.identity)
    return mark


@auth.on.store
async def confine(ctx, value):
    value["namespace"] = (ctx.user.identity, *(value.get("namespace") or ()))
