"""The privileged half of the `native` provider: a small process that forks once for each request.

A program with threads cannot enter a user namespace, and one that is killed cannot clean up. So
everything that mounts, changes root or starts runc happens here. A request lasts as long as its
socket: when the runner hangs up or dies, the fork that serves it removes what it made.

Forks cost in proportion to what is loaded, so this package uses the standard library alone.
"""
