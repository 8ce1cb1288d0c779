"""The jobs page, and signing a browser in."""

from fastapi import APIRouter

router = APIRouter(include_in_schema=False)
