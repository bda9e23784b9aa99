"""Similarity, substructure and exact search, saved searches, and assignment of query molecules to clusters.

Searches and assignments also work with a read-only role or server, where they skip the queued changes.
"""
