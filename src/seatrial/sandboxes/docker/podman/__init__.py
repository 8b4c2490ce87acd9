"""The `podman` provider: the `docker` one, but for where Podman differs."""
