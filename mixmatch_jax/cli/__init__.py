"""One thin module per command. Nothing else sees flags."""
