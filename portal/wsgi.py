import gc

from django.core.wsgi import get_wsgi_application

# The cached snapshot of a large cluster is many objects, and each full collection walks them all in mid-request.
gc.set_threshold(50_000, 20, 100)

application = get_wsgi_application()
