"""The routes that manage people's tokens."""

from datetime import datetime

from fastapi import APIRouter, Depends, Response
from pydantic import BaseModel, Field

from service.api.context import Service, require_admin

router = APIRouter(prefix="/v1/tokens", tags=["people"], dependencies=[Depends(require_admin)])


class TokenView(BaseModel):
    name: str
    created_at: datetime


class TokenPage(BaseModel):
    items: list[TokenView]


class NewToken(BaseModel):
    name: str
    token: str = Field(description="Only its hash is kept, so it cannot be shown again")


@router.get("")
def list_tokens(service: Service) -> TokenPage:
    return TokenPage(items=service.sign_in.people.listed())


@router.post("/{name}", status_code=201)
def create_token(service: Service, name: str, response: Response) -> NewToken:
    response.headers["Cache-Control"] = "no-store"
    return NewToken(name=name, token=service.sign_in.people.create(name))


@router.delete("/{name}", status_code=204)
def revoke_token(service: Service, name: str) -> None:
    """Also ends the person's browser sessions. Their jobs go on."""
    service.sign_in.people.revoke(name)
