"""The record of forms that were sent, so that none acts twice."""
