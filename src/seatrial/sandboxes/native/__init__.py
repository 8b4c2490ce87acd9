"""The embedded provider: runc over an overlay, with no daemon."""
