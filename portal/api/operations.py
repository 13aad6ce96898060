"""An operation is a function with a declared reply. `route` makes a view of those at one address."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, get_type_hints

from django import forms
from django.http import Http404, HttpResponseBase
from django.views.decorators.cache import never_cache
from django_filters import FilterSet
from pydantic import BaseModel
from rest_framework.request import Request
from rest_framework.response import Response
from rest_framework.views import APIView

from portal.api import inputs
from portal.api.shapes import Paged, Shape
from quotas.common.paging import PageForm


@dataclass
class Operation:
    """The function's name is the operation's public id, and its docstring the description.

    It gets the route's arguments and whichever of these it names: `request`, `viewer`, `query` (for a list's filters
    and paging), and `options` and `body`, each read into the class of its annotation. What it returns is rendered
    through `reply`, unless it is a response already. `extend_schema` declares the headers, and a body that the
    function reads itself.
    """

    function: Callable[..., Any]
    reply: type[BaseModel] | None
    status: int = 200
    filters: type[FilterSet] | None = None
    media_types: Sequence[str] = (inputs.JSON,)  # of the reply

    @cached_property
    def takes(self) -> dict[str, Any]:
        return get_type_hints(self.function)

    @cached_property
    def list_fields(self) -> dict[str, forms.Field]:
        filters = {name: item.field for name, item in self.filters.base_filters.items()} if self.filters else {}
        return filters | (PageForm.base_fields if self.reply and issubclass(self.reply, Paged) else {})

    def __call__(self, request: Request, **arguments: Any) -> HttpResponseBase:
        if any(inputs.UNSTORABLE.search(str(value)) for value in arguments.values()):
            raise Http404("No name holds a NUL character.")
        options = self.takes.get("options")
        inputs.check_query(request, [*self.list_fields, *(options.model_fields if options else ())])
        given = {"request": request, "viewer": request.auth, "query": request.query_params}
        arguments |= {name: value for name, value in given.items() if name in self.takes}
        if options:
            arguments["options"] = inputs.read_options(request, options)
        if "body" in self.takes:
            arguments["body"] = inputs.read_body(request, self.takes["body"])
        result = self.function(**arguments)
        if isinstance(result, HttpResponseBase):
            return result
        assert self.reply is not None
        assert issubclass(self.reply, Shape)
        return Response(self.reply.dump(result), status=self.status)


def operation(reply: type[BaseModel] | None, **facts: Any) -> Callable[[Callable[..., Any]], Operation]:
    return lambda function: Operation(function, reply, **facts)


def route(*, public: bool = False, **operations: Operation) -> Callable[..., HttpResponseBase]:
    """The keywords are HTTP methods."""
    members: dict[str, Any] = {"http_method_names": [*operations, *(["head"] if "get" in operations else [])]}
    if public:
        members |= {"authentication_classes": [], "permission_classes": []}
    view: type[APIView] = type("Route", (APIView,), members | operations)
    return never_cache(view.as_view())
