"""Signatures of paths, of their parts and of semimartingales."""
