"""What a stored certificate promises."""

from typing import Any


def promises_of(certificate: dict[str, Any]) -> list[dict[str, Any]]:
    """Return each promise's `kind`, `limit` and `class`, also of a certificate of release 0.1.0."""
    lone = (kind for kind in ("max_error", "max_rejection") if kind in certificate)
    usual = [{"kind": kind, "limit": certificate[kind], "class": None} for kind in lone]
    return list(certificate.get("promises", usual))
