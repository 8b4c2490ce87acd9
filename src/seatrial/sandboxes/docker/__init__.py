"""The provider that speaks the Docker Engine API."""
