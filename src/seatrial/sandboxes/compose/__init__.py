"""Tasks with several services, through the real Compose."""
