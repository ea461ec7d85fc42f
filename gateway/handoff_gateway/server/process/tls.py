"""The certificate that a gateway serves, which a reload can replace."""

import ssl

from handoff_gateway.config import ConfigError, Server


def load_context(settings: Server) -> ssl.SSLContext | None:
    if settings.tls_cert is None:
        if settings.tls_key:
            raise ConfigError("a TLS key needs a certificate: give --tls-cert too")
        return None
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    try:
        context.load_cert_chain(settings.tls_cert, settings.tls_key, password="")
    except OSError as error:
        reason = "not a matching pair in PEM" if isinstance(error, ssl.SSLError) else error.strerror
        raise ConfigError(f"cannot load the TLS certificate and key: {reason}") from None
    return context


def redirect(listening: ssl.SSLContext, newest: ssl.SSLContext) -> None:
    """Serve later handshakes from `newest`. OpenSSL calls this hook with or without a name."""
    listening.sni_callback = lambda connection, *_: setattr(connection, "context", newest)
