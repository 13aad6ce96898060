"""The REST API."""

API_APPS = ["rest_framework", "drf_spectacular", "drf_spectacular_sidecar"]

REST_FRAMEWORK = {
    "DEFAULT_AUTHENTICATION_CLASSES": ["quotas.accounts.authentication.BearerToken"],
    "DEFAULT_PERMISSION_CLASSES": ["rest_framework.permissions.IsAuthenticated"],
    "DEFAULT_RENDERER_CLASSES": ["rest_framework.renderers.JSONRenderer"],
    "DEFAULT_CONTENT_NEGOTIATION_CLASS": "portal.api.negotiation.AlwaysJson",
    "DEFAULT_SCHEMA_CLASS": "portal.api.schema.OperationSchema",
    "EXCEPTION_HANDLER": "portal.api.errors.handle",
}

SPECTACULAR_SETTINGS = {
    "TITLE": "GPU Quota Portal",
    "DESCRIPTION": (
        "Send `Authorization: Bearer TOKEN`. Amounts are in GPUs. Objects of the policy have the keys of the policy "
        "document, in camelCase; all other keys are in snake_case. Replies may gain keys, so ignore unknown ones."
    ),
    "VERSION": "1",
    "OAS_VERSION": "3.1.0",  # its schemas are the JSON Schema that pydantic writes
    "SCHEMA_PATH_PREFIX": "/api/v1",
    "SORT_OPERATIONS": False,
    # Generated clients take arguments in this order: the path's by name, then the others as they are declared.
    "SORT_OPERATION_PARAMETERS": lambda item: (0, item["name"]) if item["in"] == "path" else (1, ""),
    "COMPONENT_SPLIT_PATCH": False,  # a PATCH has a shape of its own
    "POSTPROCESSING_HOOKS": ["portal.api.schema.tidy"],
}
