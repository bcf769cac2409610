from fastapi import APIRouter

router = APIRouter(tags=["health"])


@router.get("/livez")
async def live() -> dict[str, str]:
    """Answers as long as the process runs."""
    return {"status": "ok"}
