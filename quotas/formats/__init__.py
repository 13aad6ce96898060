"""Reading and writing the documents that the portal exchanges with people and with Kubernetes."""
