"""The routes that manage people's tokens."""

from fastapi import APIRouter

router = APIRouter(prefix="/v1", tags=["people"])
