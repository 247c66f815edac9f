"""What the program needs of its machines: safe folders, locks, hosts, devices and memory."""
