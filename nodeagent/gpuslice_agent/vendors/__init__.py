"""One module per maker of devices, behind the interface in `vendor`."""
