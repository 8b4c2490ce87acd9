"""The program that enforces network policies, in a network namespace that no sandbox controls.

Sandboxes route through it. Under a restricted policy its firewall forwards nothing: it hands
their DNS to a resolver and their TCP to a proxy, which decide by name. It serves one job.
It uses the standard library alone, so that it also runs in a container of the starter image.
"""
