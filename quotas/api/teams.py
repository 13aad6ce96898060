from django.http import Http404
from rest_framework.decorators import api_view
from rest_framework.request import Request
from rest_framework.response import Response

from quotas.rules.amounts import to_gpus
from quotas.services.state import current_layout
from quotas.services.usage import use_of


@api_view(["GET"])
def usage(request: Request, name: str) -> Response:
    rulebook = current_layout().rulebook
    if name not in rulebook.teams:
        raise Http404(f"There is no team {name}.")
    use = use_of(rulebook, [name])[name]
    amounts = ("guaranteed", "used", "running", "held", "reserved", "borrowed")
    quotas = [
        {"model": row.model, "limit": None if row.limit is None else to_gpus(row.limit)}
        | {key: to_gpus(getattr(row, key)) for key in amounts}
        for row in use.quotas
    ]
    return Response({"team": name, "quotas": quotas, "used": {m: to_gpus(amount) for m, amount in use.used.items()}})
